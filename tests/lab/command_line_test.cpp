// The program as a user meets it: exit statuses, streams, signals and limits.

#include <csignal>
#include <thread>

#include "kernels/backend.hpp"
#include "lab/report/plot.hpp"
#include "lab/run/metrics.hpp"
#include "lab/run/trainer.hpp"
#include "lab/support/process.hpp"
#include "lab/support/terminal.hpp"
#include "optim/svd.hpp"
#include "tests/lab/program.hpp"
#include "tests/lab/token_files.hpp"

namespace gyre::lab {
namespace {

using test::same_run;
using testing::HasSubstr;
using testing::Not;

const std::string tiny_run =
    "train --data text --layers 1 --heads 2 --width 16 --context 12 --batch 4 --steps 6 ";

class CommandLine : public test::Workspace {
 protected:
  void SetUp() override {
    Workspace::SetUp();
    write_file("text", test::sample_text());
  }
};

void await_lines(const Path& path, Index lines) {
  for (int tries = 0; !exists(path) || std::ranges::count(read_file(path), '\n') < lines; ++tries) {
    ASSERT_LT(tries, 60'000) << path << " stopped growing";
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

TEST_F(CommandLine, ExplainsItself) {
  EXPECT_THAT(output_of("--version"), testing::MatchesRegex("gyre [0-9.]+\n"));
  EXPECT_THAT(output_of("--help"), HasSubstr("sample"));
  const std::string help = output_of("train --help");
  EXPECT_EQ(output_of("help train"), help);
  RunSettings settings;
  for (const Setting& setting : settings_table(settings)) EXPECT_THAT(help, HasSubstr(setting.name));
}

TEST_F(CommandLine, WithoutAGpuCudaSaysWhatIsMissing) {
  const std::string hidden = "export CUDA_VISIBLE_DEVICES=";
  output_of(tiny_run + "--out run");
  write_file("on-gpu.toml", "device = 'cuda'");
  for (const std::string& arguments : std::vector<std::string>{
           tiny_run + "--out new --device cuda", tiny_run + "--out new --config on-gpu.toml",
           "eval run --data text --device cuda", "parity --device cuda", "bench step --device cuda"}) {
    expect_refusal(arguments, "device cuda is not available: ", hidden);
  }
  EXPECT_FALSE(exists(Path("new")));
  output_of(tiny_run + "--out new --config on-gpu.toml --device cpu", hidden);

  const Path checkpoint = "run/checkpoint.safetensors";
  safetensors::Metadata as_from_a_gpu = safetensors::Reader(checkpoint).metadata();
  std::string& config = as_from_a_gpu.at("config");
  config.replace(config.find("\"cpu\""), 5, "\"cuda\"");
  safetensors::write(checkpoint, test::read_tensors(checkpoint), as_from_a_gpu);
  output_of("sample run --tokens 3", hidden);
  expect_refusal("train --out run --resume", "device cuda is not available: ", hidden);
  output_of("train --out run --resume --device cpu", hidden);
}

TEST_F(CommandLine, BadInputGetsOneLineAndLeavesNothing) {
  write_file("empty", "");
  write_file("short", "too few");
  write_file("typo.toml", "widht = 8");
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"trian", "unknown command 'trian'"},
      {"train", "give --data"},
      {tiny_run + "--stpes 3", "unexpected argument '--stpes'"},
      {tiny_run + "--config typo.toml", "unknown key 'widht'"},
      {tiny_run + "--data missing", "No such file"},
      {tiny_run + "--data .", "it is a folder"},
      {tiny_run + "--data empty", "is empty"},
      {tiny_run + "--data short", "too short"},
      {tiny_run + "--width 15", "width 15 does not split into 2 heads"},
      {tiny_run + "--batch 0", "batch must be a whole number from 1"},
      {tiny_run + "--steps 1.5", "steps must be a whole number"},
      {tiny_run + "--layers 99999999999999999999", "layers must be a whole number"},
      {tiny_run + "--lr nan", "lr must be a number"},
      {tiny_run + "--lr -1", "lr must be at least 0"},
      {tiny_run + "--accumulate 5", "at most the batch"},
      {tiny_run + "--optimizer sgd", "muown, dervish"},
      {tiny_run + "--optimizer muon --cap 2", "it needs --optimizer dervish"},
      {tiny_run + "--tokenizer bytes --alphabet basic", "needs the chars tokenizer"},
      {tiny_run + "--width 1048576", "of memory"},
      {tiny_run + "--device tpu", "cpu|cuda"},
      {tiny_run + "--threads 0", "threads must be"},
      {tiny_run + "--precision f16", "auto|f32|bf16"},
      {tiny_run + "--resume", "resume needs --out"},
      {tiny_run + "--out text/run", "cannot create the folder"},
      {"demo --steps -1", "steps must be"},
      {"eval text --data text", "not a valid safetensors file"},
      {"inspect .", "holds no checkpoint"},
      {"sample", "MODEL is required"},
      {"parity --steps 0", "steps must be"},
      {"bench kernels", "polar|gemm|step"},
      {"bench polar --shape 4", "shape must be ROWSxCOLS"},
      {"bench polar --shape 1000000x1000000", "of memory"},
      {"bench polar --precision int8", "Newton-Schulz has no int8"},
      {"bench step --model mlp --heads 2", "--heads would have no effect"},
      {"sample run --precision int8", "auto|f32|bf16"},
      {"bench gemm --count 2", "--count would have no effect"},
      {"bench step --heads 3", "does not split into 3 heads"},
      {"bench step --seconds -1", "seconds must be"},
      {"report .", "is no run's folder"}};
  for (const auto& [arguments, words] : cases) expect_refusal(arguments, words);
  EXPECT_FALSE(exists(Path("runs")));
}

TEST_F(CommandLine, TheMemoryEstimateHonoursResourceLimits) {
  expect_refusal(tiny_run + "--width 8192", "at most 4.1 GB", "export OMP_NUM_THREADS=1 && ulimit -v 4000000");
}

TEST_F(CommandLine, TheMemoryEstimateIsNearThePeakWhichAccumulationLowers) {
  const auto peak_of = [](const std::string& flags) {
    const std::string errors = run_gyre(tiny_run + "--steps 2 --threads 1 " + flags).errors;
    const auto megabytes_after = [&](const std::string& words) {
      return std::stod(errors.substr(errors.find(words) + words.size()));
    };
    const double peak = megabytes_after("peaked at ");
    EXPECT_NEAR(megabytes_after("need about ") / peak, 1, 0.3) << errors;
    return peak;
  };
  peak_of("--width 256 --layers 4 --optimizer adamw");
  write_file("ids.bin", std::string(1000, '\0'));
  const std::string large_vocabulary = "--data ids.bin --batch 20 --val-tokens 12 ";
  EXPECT_LT(peak_of(large_vocabulary + "--accumulate 10"), peak_of(large_vocabulary));
}

TEST_F(CommandLine, TheRecordedConfigurationRepeatsTheRun) {
  output_of(tiny_run + "--optimizer mona --no-nesterov --betas 0.8 0.9 --mona-alpha -3 --schedule cosine");
  EXPECT_THAT(read_file("runs/mona-1/config.toml"),
              testing::AllOf(HasSubstr("nesterov = false"), HasSubstr("betas = [0.8, 0.9]"),
                             HasSubstr("mona-alpha = -3")));
  output_of("train --config ../runs/mona-1/config.toml", "mkdir elsewhere && cd elsewhere");
  EXPECT_TRUE(same_run("runs/mona-1", "elsewhere/runs/mona-1"));
  EXPECT_EQ(json_of("train --config runs/mona-1/config.toml --steps 2")["step"], 2);
  EXPECT_TRUE(exists(Path("runs/mona-2/report.html")));
}

TEST_F(CommandLine, EvalSampleAndInspectAgreeWithTheRun) {
  write_file("val", "The wind turns, and the sails answer the wind.");
  const Metrics run = json_of(tiny_run + "--val-data val --alphabet basic --out run");
  const Metrics evaluation = json_of("eval run/checkpoint.safetensors --data val");
  EXPECT_EQ(evaluation["nll"], run["val_nll"]);
  EXPECT_EQ(evaluation["tokens"], 36);
  EXPECT_EQ(json_of("eval run --data val --context 20")["tokens"], 40);

  const std::string text = output_of("sample run --prompt 'The ' --tokens 30");
  EXPECT_THAT(text, testing::StartsWith("The "));
  EXPECT_EQ(text.size(), 4 + 30 + 1);
  EXPECT_THAT(output_of("sample run --prompt 'The ' --tokens 30 --json"),
              testing::StartsWith("{\"text\": " + json_string(text.substr(0, 34))));
  EXPECT_NE(output_of("sample run --prompt 'The ' --tokens 30 --seed 8"), text);
  expect_refusal("sample run --prompt 'the #'", "'#' (U+0023)");

  EXPECT_THAT(output_of("inspect run"), HasSubstr("blocks.0.attn.qkv.weight k1"));
  EXPECT_THAT(output_of("inspect run --json"),
              HasSubstr(fmt::format("\"logit_bound\": {}", run["attn_logit_bound"])));
}

TEST_F(CommandLine, AnInterruptSavesTheStepThatItReached) {
  for (const int signal : {SIGINT, SIGTERM}) {
    const std::string folder = std::to_string(signal);
    Program program(
        command(fmt::format("{0}--steps {1} --eval-every {1} --out {2}", tiny_run, 1'000'000'000, folder)));
    await_lines(Path(folder) / "metrics.jsonl", 1);
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    program.send(signal);
    const ProgramResult result = program.wait();
    const RunState saved = SavedModel(folder).state();
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.errors, HasSubstr(fmt::format("stopped after step {};", saved.step)));

    Trainer unbroken = Trainer::start(saved.settings, nullptr);
    while (unbroken.state().step < saved.step) unbroken.step();
    unbroken.save("unbroken");
    EXPECT_TRUE(read_file("unbroken") == read_file(Path(folder) / "checkpoint.safetensors"));
  }
}

TEST_F(CommandLine, TheAdviceAfterAStopKeepsTheFoldersNameAsText) {
  const std::string folder = "a b's `touch hit` $(touch hit)";
  EXPECT_EQ(Program({"sh", "-c", "printf %s " + shell_word(folder)}).wait().output, folder);
  Program program(command(tiny_run + "--steps 1000000000 --out " + shell_word(folder)));
  await_lines(Path(folder) / "metrics.jsonl", 1);
  program.send(SIGTERM);
  EXPECT_THAT(program.wait().errors, HasSubstr("gyre train --out " + shell_word(folder) + " --resume"));
  EXPECT_FALSE(exists(Path("hit")));
}

TEST_F(CommandLine, NoTextOfAPlotBecomesACommandOrMarkup) {
  for (const std::string text :
       {"`touch hit`", "'`touch hit`'", "\"`touch hit`\"", "\\'`touch hit`\\", "';system 'touch hit';#",
        "a\n!touch hit\n", "@macro {/:Bold x}^2 $1 %s", "</text></svg><script>&lt;]]></title>"}) {
    const Curve curve{"#000000", Curve::Style::solid, {{0, 0}, {1, -1}}, text};
    const Plot plot{
        .curves = {curve}, .title = text, .x_label = text, .y_label = text, .rows = {text, "last row"}};
    EXPECT_THAT(draw({plot, plot}, Picture::svg).value_or(""),
                testing::AllOf(HasSubstr("last row"), Not(HasSubstr("<script>"))))
        << text;
    EXPECT_FALSE(exists(Path("hit"))) << text;
  }
}

TEST_F(CommandLine, InspectRefusesAMatrixPastItsLimitBeforeReadingIt) {
  const std::string header =
      R"({"w": {"dtype": "BF16", "shape": [16384, 16384], "data_offsets": [0, 536870912]}})";
  write_file("large", test::bytes_of<std::uint64_t>({header.size()}) + header);
  resize_file(Path("large"), file_size(Path("large")) + 536'870'912);
  expect_refusal("inspect large", "at most 268,435,455 elements");
}

TEST_F(CommandLine, AFullDiskLosesNothing) {
  std::filesystem::copy(GYRE_RUN_V1, "full");
  std::filesystem::copy(GYRE_RUN_V1, "roomy");
  const ProgramResult result = run_gyre("train --out full --resume", "ulimit -f 8");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors,
              testing::EndsWith("cannot write full/checkpoint.safetensors.partial: File too large\n"));
  EXPECT_TRUE(read_file("full/checkpoint.safetensors") == read_file("roomy/checkpoint.safetensors"));
  output_of("train --out full --resume");
  output_of("train --out roomy --resume");
  EXPECT_TRUE(same_run("full", "roomy"));
}

TEST_F(CommandLine, NoOutputReplacesAFileOfARun) {
  std::filesystem::copy(GYRE_RUN_V1, "run");
  expect_refusal("polar run/checkpoint.safetensors run/checkpoint.safetensors", "belongs to a run");
  for (const std::string name : {"config.toml", "metrics.jsonl", "checkpoint.safetensors"}) {
    expect_refusal("report run --out run/" + name, "belongs to a run");
  }
  EXPECT_TRUE(same_run("run", GYRE_RUN_V1));
}

TEST_F(CommandLine, DivergenceExitsWithOne) {
  const ProgramResult result = run_gyre(tiny_run + "--optimizer adamw --lr 1e30");
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors, HasSubstr("not finite"));
}

TEST_F(CommandLine, PolarChangesMatricesAndNothingElse) {
  const std::map<std::string, Tensor> tensors = {{"bank", Random(1).normal({2, 3, 16, 4})},
                                                 {"narrow", Random(2).normal({4, 16}, 1e-20F, DType::bf16)},
                                                 {"vector", Random(3).normal({5})},
                                                 {"ids", Tensor::of_ids({2, 2}, {1, 2, 3, 4})}};
  safetensors::write("in", tensors, {{"note", "kept"}});
  const std::map<std::string, double> tolerances = {
      {"exact", 0.01}, {"polar-express --ns-steps 8", 0.02}, {"jordan", 0.35}};
  for (const auto& [method, tolerance] : tolerances) {
    EXPECT_EQ(json_of("polar in out --precision f32 --method " + method)["matrices"], 7);
    const safetensors::Reader out("out");
    EXPECT_EQ(out.metadata().at("note"), "kept");
    EXPECT_EQ(out.find("narrow")->dtype, "BF16");
    for (const char* name : {"vector", "ids"}) {
      EXPECT_TRUE(std::ranges::equal(out.bytes(*out.find(name)), tensors.at(name).bytes())) << name;
    }
    for (const char* name : {"bank", "narrow"}) {
      EXPECT_THAT(optim::singular_values(out.tensor(*out.find(name))),
                  testing::Each(testing::Each(testing::DoubleNear(1, tolerance))))
          << method << " " << name;
    }
  }
  const std::string earlier = read_file("out");
  safetensors::write("in", {{"broken", Tensor::full({2, 2}, NAN)}});
  expect_refusal("polar in out", "broken is not finite");
  EXPECT_TRUE(read_file("out") == earlier);
}

TEST_F(CommandLine, TheReportKeepsNamesAsTextAndItsTablesWithoutGnuplot) {
  const double nll = json_of(tiny_run + "--out '<i>`touch hit`\"&'")["val_nll"];
  output_of(tiny_run + "--steps 0 --out second");
  output_of("report ./*/ --out page.html");
  const std::string page = read_file("page.html");
  EXPECT_THAT(page, HasSubstr("&#60;i&#62;`touch hit`&#34;&#38;"));
  EXPECT_THAT(page, testing::AllOf(HasSubstr("<svg"), Not(HasSubstr("<i>")), Not(HasSubstr("src="))));
  EXPECT_FALSE(exists(Path("hit")));

  output_of("report ./*/", "export PATH=.");
  EXPECT_THAT(read_file("report.html"), testing::AllOf(HasSubstr(fmt::format("{:.4f}", nll)),
                                                       HasSubstr("gnuplot-nox"), Not(HasSubstr("<svg"))));
}

TEST_F(CommandLine, ParityChecksKernelsAndTrainingOnEachInstructionSet) {
  const std::string json = output_of("parity --steps 2 --precision f32 --json");
  EXPECT_THAT(json, testing::AllOf(testing::StartsWith(R"({"passed": true)"), HasSubstr("dervish"),
                                   Not(HasSubstr(R"("precision": "bf16")"))));
  for (const kernels::Backend* backend : kernels::cpu_backends()) {
    EXPECT_THAT(json, HasSubstr(fmt::format(R"("backend": "{}", "check": "gemm")", backend->name)));
  }
}

TEST_F(CommandLine, BenchTimesTheWorkThatWasAskedFor) {
  const Metrics product = json_of("bench gemm --shape 30x50x70,10x10x10 --seconds 0");
  EXPECT_NEAR(product["gflops"] * product["ms"] * 1e6, 2 * (30 * 50 * 70 + 10 * 10 * 10), 1);
  EXPECT_GT(json_of("bench step --layers 1 --width 8 --context 4 --batch 2 --seconds 0")["ms"], 0);
  EXPECT_THAT(output_of("bench step --model mlp --width 8 --precision int8 --seconds 0"),
              HasSubstr("floor ms"));
  EXPECT_THAT(output_of("bench polar --shape 8x24 --count 3 --seconds 0"),
              testing::AllOf(HasSubstr("3 of 8x24"), HasSubstr("OpenBLAS")));
}

TEST_F(CommandLine, TheDemoComparesThreeRuns) {
  EXPECT_THAT(output_of("demo --steps 1"),
              testing::AllOf(HasSubstr("\nmuon "), HasSubstr("\ndervish "), HasSubstr("\ntether "),
                             testing::EndsWith("runs/demo-1/report.html\n")));
  EXPECT_THAT(read_file("runs/demo-1/report.html"), HasSubstr("Probe"));
}

TEST_F(CommandLine, FlagsCombineOptimizersAndRefuseWhatMakesNoSense) {
  output_of(tiny_run +
            "--optimizer normuon --weight-decay 0.2 --decay-mode random --decay-rate scheduled --qk-clip 0.001 "
            "--mona-beta 0.9 --spectral-bound hard --ns-schedule anvil --per-head --out mixed");
  EXPECT_THAT(read_file("mixed/config.toml"), HasSubstr("ns-steps = 6"));
  const Metrics last = read_metrics("mixed/metrics.jsonl").back();
  EXPECT_NEAR(last["decayed_share"], 0.5, 0.2);
  EXPECT_GT(last["update_angle"], 0);
  EXPECT_LT(last["attn_logit_max"], 0.002);

  expect_refusal(tiny_run + "--decay-mode cautious", "a --weight-decay above 0");
  expect_refusal(tiny_run + "--optimizer dervish --qk-clip 5", "--optimizer adamw|");
  expect_refusal(tiny_run + "--optimizer softcap --neurons rows", "spectral norm");
  expect_refusal(tiny_run + "--optimizer anvil --ns-steps 5", "must be 6");
}

}  // namespace
}  // namespace gyre::lab
