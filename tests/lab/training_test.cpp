// Whole runs, and what is done with their models.

#include "lab/report/report.hpp"
#include "lab/run/diagnostics.hpp"
#include "lab/run/evaluation.hpp"
#include "lab/run/folder.hpp"
#include "lab/run/train.hpp"
#include "lab/run/trainer.hpp"
#include "lab/tools/sample.hpp"
#include "tests/lab/workspace.hpp"

namespace gyre::lab {
namespace {

using test::fails_with;
using test::read_tensors;
using test::same_run;

class Training : public test::Workspace {
 protected:
  void SetUp() override {
    Workspace::SetUp();
    write_file("text", test::sample_text());
  }

 private:
  test::UseThreads threads_{2};
};

/// A small run, with three shards in a batch.
Given small(const std::string& out, Given changes = {}) {
  changes.insert({{"data", "text"},
                  {"out", out},
                  {"layers", "2"},
                  {"heads", "2"},
                  {"width", "16"},
                  {"context", "12"},
                  {"batch", "6"},
                  {"accumulate", "3"},
                  {"steps", "20"},
                  {"eval-every", "8"},
                  {"precision", "f32"}});
  return changes;
}

Given resuming(Given given) {
  given["resume"] = "true";
  return given;
}

/// Leaves the folder as a stop after that step would.
void stop_after(const Given& given, Index step) {
  const RunSettings settings = resolve(given);
  const RunFolder folder(settings.out);
  Trainer trainer = Trainer::start(settings, nullptr);
  for (Index done = 0; done <= step; ++done) {
    if (done > 0) trainer.step();
    if (done % settings.eval_every == 0) append_metrics(folder / metrics_name, trainer.evaluate());
  }
  trainer.save(folder / checkpoint_name);
}

/// −log softmax(logits)[target]
double loss_of(const Tensor& logits, std::int32_t target) {
  double sum = 0;
  for (const float logit : logits.span()) sum += std::exp(double{logit});
  return std::log(sum) - logits.span()[target];
}

class EachOptimizer : public Training, public testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(, EachOptimizer, testing::ValuesIn(optim::optimizer_names()),
                         [](const auto& test) { return test.param; });

TEST_P(EachOptimizer, LearnsAndResumesBetweenEvaluationsBitForBit) {
  const Given changes = {{"optimizer", GetParam()}, {"dropout", "0.1"}, {"warmup", "2"}, {"clip", "1"}};
  const std::vector<Metrics> history = train(small("whole", changes)).history;
  std::vector<double> steps(history.size());
  std::ranges::transform(history, steps.begin(), [](const Metrics& line) { return line["step"]; });
  EXPECT_THAT(steps, testing::ElementsAre(0, 8, 16, 20));
  EXPECT_LT(history.back()["val_nll"], history.front()["val_nll"] - 0.1);

  stop_after(small("parts", changes), 13);
  train(resuming(small("parts", changes)));
  EXPECT_TRUE(same_run("whole", "parts"));
}

TEST_F(Training, AnyNumberOfThreadsWritesTheSameBytes) {
  for (const std::string precision : {"f32", "bf16", "int8"}) {
    for (const char* threads : {"1", "2", "3", "7"}) {
      train(small(precision + threads,
                  {{"optimizer", "dervish"}, {"precision", precision}, {"threads", threads}}));
      EXPECT_TRUE(same_run(precision + "1", precision + threads)) << precision << threads;
    }
  }
}

TEST_F(Training, ResumesFromEveryStateThatAKillCanLeave) {
  train(small("whole"));
  const std::string metrics = read_file("whole/metrics.jsonl");
  const std::size_t one_line = metrics.find('\n') + 1, two_lines = metrics.find('\n', one_line) + 1;
  int state = 0;
  for (const bool has_checkpoint : {false, true}) {
    const std::size_t saved = has_checkpoint ? one_line : 0, next = has_checkpoint ? two_lines : one_line;
    for (const std::size_t written : {saved, saved + 30, next - 1, next}) {
      const Path folder = std::to_string(state++);
      create_directory(folder);
      if (has_checkpoint) stop_after(small(folder), 0);
      copy_file(Path("whole") / config_name, folder / config_name);
      write_file(folder / metrics_name, metrics.substr(0, written));
      write_file(folder / "checkpoint.safetensors.partial", "half a checkpoint");
      train({{"out", folder}, {"resume", "true"}});
      EXPECT_TRUE(same_run("whole", folder)) << has_checkpoint << " " << written;
    }
  }
  train(resuming(small("never started")));
  EXPECT_TRUE(same_run("whole", "never started"));
  train(resuming(small("never started")));
  EXPECT_TRUE(same_run("whole", "never started"));
}

TEST_F(Training, ASavedRunIsNeverHarmed) {
  train(small("run"));
  std::filesystem::copy("run", "before");
  EXPECT_THAT([] { train(small("run")); }, fails_with("run already holds a run"));
  EXPECT_THAT([] { train(resuming(small("run", {{"lr", "0.03"}}))); }, fails_with("lr is 0.03 here, but 0.02"));
  EXPECT_THAT([] { train(resuming(small("run", {{"optimizer", "adamw"}}))); },
              fails_with("optimizer is adamw"));
  write_file("other", test::sample_text() + "t");
  EXPECT_THAT([] { train(resuming(small("run", {{"data", "other"}}))); }, fails_with("is not the saved run's"));
  {
    const RunFolder in_use("run");
    EXPECT_THAT([] { train(resuming(small("run"))); }, fails_with("in use by another run"));
  }
  EXPECT_TRUE(same_run("run", "before"));

  remove(Path("before") / checkpoint_name);
  EXPECT_THAT([] { train(resuming(small("before"))); }, fails_with("has lost its checkpoint"));
  resize_file(Path("run") / checkpoint_name, file_size(Path("run") / checkpoint_name) - 1);
  EXPECT_THAT([] { train(resuming(small("run"))); }, fails_with("cut short"));
}

TEST_F(Training, AForeignOrDamagedCheckpointIsNotResumed) {
  train(small("run"));
  train(small("other", {{"seed", "8"}}));
  const Path checkpoint = Path("run") / checkpoint_name;
  const std::string own = read_file(checkpoint), config = read_file(Path("run") / config_name);
  const auto resume = [] { train(resuming({{"out", "run"}})); };

  write_file(checkpoint, read_file(Path("other") / checkpoint_name));
  EXPECT_THAT(resume, fails_with("does not match the checkpoint beside it: cannot resume: seed is 7"));
  EXPECT_EQ(read_file(Path("run") / config_name), config);

  write_file(checkpoint, own.substr(0, own.size() - 4) + "\xFF\xFF\xFF\xFF");
  EXPECT_THAT(resume, fails_with("optim.norm.weight.adam.square holds a NaN"));
}

TEST_F(Training, TheDataMayMove) {
  stop_after(small("run"), 3);
  std::filesystem::rename("text", "moved");
  EXPECT_EQ(train(resuming(small("run", {{"data", "moved"}}))).history.back()["step"], 20);
}

TEST_F(Training, AVersionOneRunOpensAndResumes) {
  std::filesystem::copy(GYRE_RUN_V1, "run");
  const SavedModel saved("run");
  EXPECT_EQ(saved.state().step, 4);
  const RunSettings& settings = saved.state().settings;
  const Trainer trainer = Trainer::resume(settings, saved);
  EXPECT_NEAR(trainer.task().diagnose(DType::f32)["val_nll"],
              read_metrics("run/metrics.jsonl").back()["val_nll"], 1e-5);

  const Metrics resumed = train({{"out", "run"}, {"resume", "true"}}).history.back();
  Given fresh = recorded_values(settings);
  fresh["out"] = "fresh";
  EXPECT_EQ(resumed["step"], 8);
  EXPECT_NEAR(resumed["val_nll"], train(fresh).history.back()["val_nll"], 1e-4);
}

TEST_F(Training, AnotherFormatVersionIsRefused) {
  const Path fixture = Path(GYRE_RUN_V1) / checkpoint_name;
  safetensors::Metadata metadata = safetensors::Reader(fixture).metadata();
  metadata.at("gyre_format_version") = "2";
  safetensors::write("future", read_tensors(fixture), metadata);
  EXPECT_THAT([] { SavedModel("future").state(); }, fails_with("its format version is 2"));
}

TEST_F(Training, AccumulationChangesOnlyRounding) {
  train(small("whole", {{"batch", "8"}, {"accumulate", "1"}, {"steps", "3"}}));
  train(small("parts", {{"batch", "8"}, {"accumulate", "4"}, {"steps", "3"}}));
  auto parts = read_tensors("parts/checkpoint.safetensors");
  for (const auto& [name, tensor] : read_tensors("whole/checkpoint.safetensors")) {
    if (name.ends_with(".weight")) {
      EXPECT_LT(test::relative_error(parts[name], tensor), 1e-3) << name;
    }
  }
}

TEST_F(Training, MuonsStepIsThePublishedOne) {
  train(small("before", {{"optimizer", "muon"}, {"steps", "0"}}));
  train(small("after", {{"optimizer", "muon"}, {"steps", "1"}}));
  const SavedModel saved("before");
  const Transformer model = saved.model();
  compute_gradients(model, Trainer::resume(saved.state().settings, saved).task().batch(7, 1, 6), {});
  auto after = read_tensors("after/checkpoint.safetensors");
  const std::vector<optim::Quintic> steps(5, {3.4445, -4.7750, 2.0315});
  int checked = 0;
  for (const Parameter& parameter : model.parameters().all()) {
    if (parameter.role != Role::hidden) continue;
    const double rate = 0.02 * std::sqrt(std::max(1.0, 1.0 * parameter.view.rows / parameter.view.cols));
    const Tensor direction = after[parameter.name];
    for (Index i = 0; i < direction.size(); ++i)
      direction.span()[i] = (parameter.value.span()[i] - direction.span()[i]) / rate;
    EXPECT_LT(test::relative_error(direction, optim::newton_schulz(parameter.gradient, steps)), 2e-3)
        << parameter.name;
    ++checked;
  }
  EXPECT_EQ(checked, 8);
}

TEST_F(Training, StartsFromAModelOrFromBareWeights) {
  const double nll = train(small("first", {{"positions", "learned"}})).history.back()["val_nll"];
  auto weights = read_tensors("first/checkpoint.safetensors");
  std::erase_if(weights, [](const auto& entry) { return entry.first.starts_with("optim."); });
  safetensors::write("bare", weights);
  const auto start = [](const std::string& init, Given given = {}) {
    given.insert({{"data", "text"}, {"init", init}, {"steps", "0"}, {"precision", "f32"}});
    return train(given).history.back()["val_nll"];
  };
  EXPECT_EQ(start("first"), nll);
  EXPECT_EQ(start("bare", {{"heads", "2"}}), nll);

  EXPECT_THAT([&] { start("first", {{"heads", "4"}}); },
              fails_with("heads is 4, but the model of --init has 2"));
  EXPECT_THAT([&] { start("bare", {{"width", "32"}}); }, fails_with("embed.weight is ["));
  EXPECT_THAT([&] { start("bare", {{"layers", "1"}}); }, fails_with("holds blocks.1."));
  EXPECT_THAT([&] { start("bare", {{"layers", "3"}}); }, fails_with("lacks the weight blocks.2."));
  weights["head.bias"].span()[1] = NAN;
  safetensors::write("bare", weights);
  EXPECT_THAT([&] { start("bare"); }, fails_with("head.bias is not finite"));
}

TEST_F(Training, DervishAltersGivenWeightsOnlyIfAllowed) {
  train(small("muon"));
  Given given = small("projected", {{"init", "muon"}, {"optimizer", "dervish"}, {"cap", "0.1"}});
  EXPECT_THAT([&] { train(given); }, fails_with("allow that with --project"));
  EXPECT_FALSE(exists(Path("projected")));
  given["project"] = "true";
  for (const Metrics& line : train(given).history) EXPECT_NEAR(line["spectral_max"], 0.1, 1e-5);
  EXPECT_NO_THROW(train(small("again", {{"init", "projected"}, {"optimizer", "dervish"}, {"cap", "0.1"}})));
}

TEST_F(Training, DivergenceNamesTheStepAndLeavesTheLastGoodCheckpoint) {
  const Given diverging = small("run", {{"optimizer", "adamw"}, {"lr", "1e30"}});
  EXPECT_THAT([&] { train(diverging, {.report = write_run_report}); }, fails_with<Diverged>("step 2: "));
  const SavedModel saved("run");
  EXPECT_EQ(saved.state().step, 0);
  EXPECT_TRUE(exists(Path("run") / report_name));

  const Transformer model = saved.model();
  const optim::Optimizer optimizer(model.parameters().all(), optim::routes(optim::defaults("muon")));
  model.parameters().all().back().value.span()[0] = INFINITY;
  EXPECT_THAT([&] { save_checkpoint("run/checkpoint.safetensors", saved.state(), model, optimizer); },
              fails_with<Diverged>("weight head.bias is not finite"));
  EXPECT_NO_THROW(SavedModel("run").model());
}

TEST_F(Training, ALogitAboveItsBoundIsADefect) {
  const auto check = [](double logit, DType precision) {
    require_logits_within_bounds({{{"step", 3}, {"attn_logit_max", logit}, {"attn_logit_bound", 10}}},
                                 precision);
  };
  EXPECT_NO_THROW(check(10.2, DType::bf16));
  EXPECT_THAT([&] { check(10.2, DType::f32); },
              fails_with<Error>("step 3: attn_logit_max is 10.2, above its bound"));
}

TEST_F(Training, TheScoreIsTheMeanOverWholeWindows) {
  train(small("run"));
  const SavedModel saved("run");
  const Transformer model = saved.model();
  const Tokens tokens = saved.state().vocabulary.encode(test::sample_text().substr(0, 600), "text");
  double loss = 0, output_peak = 0, attention_peak = 0;
  for (std::vector<Index> start{0}; start[0] + 12 < 600; start[0] += 12) {
    std::vector<AttentionStatistics> blocks;
    const Tensor logits = model.logits(tokens.windows(start, 12), {.statistics = &blocks}).value();
    const Tensor targets = tokens.windows(start, 12, 1);
    for (Index i = 0; i < 12; ++i) loss += loss_of(logits[0][i], targets.span<std::int32_t>()[i]);
    for (const float logit : logits.span()) output_peak = std::max<double>(output_peak, std::abs(logit));
    for (const auto& block : blocks)
      attention_peak = std::max<double>(attention_peak, std::ranges::max(block.peak.span()));
  }
  const Score result = score(model, tokens, 12, DType::f32);
  EXPECT_EQ(result.tokens, 588);
  EXPECT_NEAR(result.nll, loss / 588, 1e-5);
  EXPECT_NEAR(result.output_logit_max, output_peak, 1e-5);
  EXPECT_NEAR(result.attention_logit_max, attention_peak, 1e-5);
}

TEST_F(Training, TheProbeScoresTheAnswerLetter) {
  // A model that always says 'c' is right on the lines whose key is 'c'.
  const DataSettings settings{"copy"};
  const Corpus corpus(settings);
  const Vocabulary vocabulary(Tokenizer::chars, {corpus.text});
  const Dataset data(corpus, vocabulary, settings, CopyTask::context);
  const Transformer model({vocabulary.size(), 1, 1, 8, CopyTask::context}, 1);
  model.parameters().all().back().value.span()[vocabulary.characters().find('c')] = 100;

  const std::string validation = corpus.text.substr(data.training().tokens.size());
  const std::vector<Index> answers = find_answers(validation);
  const double hits = std::ranges::count_if(answers, [&](Index answer) { return validation[answer] == 'c'; });
  ASSERT_GT(hits, 0);
  EXPECT_EQ(probe_accuracy(model, data.validation(), DType::f32), hits / answers.size());
}

TEST_F(Training, CachedSamplingEqualsRecomputingPastTheContext) {
  for (const char* positions : {"rope", "learned"}) {
    train(small(positions, {{"positions", positions}, {"adam-lr", "0.02"}}));
    const SavedModel saved(positions);
    const Transformer model = saved.model();
    std::vector<std::int32_t> window = encode_prompt("the wind", saved);
    const SampleOptions options{.tokens = 40, .temperature = 1};
    Index count = 0;
    generate(model, window, options, [&](std::int32_t id) {
      if (window.size() > 12) window.erase(window.begin(), window.end() - 6);
      const Tensor logits = model.logits(Tensor::of_ids({1, std::ssize(window)}, window)).value()[0];
      const double draw = Random(options.seed).fork("sample").uniform(count++);
      EXPECT_EQ(id, choose_token(logits[std::ssize(window) - 1].span(), options, draw));
      window.push_back(id);
    });
    EXPECT_EQ(count, 40);
  }
}

TEST(Sampling, DrawsFollowTheSoftmaxWithinTopK) {
  const std::vector<float> logits = {std::log(1.0F), std::log(4.0F), std::log(2.0F)};
  const auto counts = [&](const SampleOptions& options, int draws) {
    std::vector<int> chosen(3);
    for (int i = 0; i < draws; ++i) ++chosen[choose_token(logits, options, (i + 0.5) / draws)];
    return chosen;
  };
  EXPECT_THAT(counts({.temperature = 1}, 7), testing::ElementsAre(1, 4, 2));
  EXPECT_THAT(counts({.temperature = 0.5}, 21), testing::ElementsAre(1, 16, 4));
  EXPECT_THAT(counts({.temperature = 1, .top_k = 2}, 6), testing::ElementsAre(0, 4, 2));
  EXPECT_THAT(counts({.temperature = 0}, 5), testing::ElementsAre(0, 5, 0));
}

}  // namespace
}  // namespace gyre::lab
