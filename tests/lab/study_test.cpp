#include <csignal>
#include <thread>

#include "lab/run/folder.hpp"
#include "lab/study/pace.hpp"
#include "tests/lab/program.hpp"

// `gyre study`, as users call it.

namespace gyre::lab {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

constexpr const char* example = R"toml(
title = "<b>`touch hacked`</b>"
hypothesis = """
Muon wins.
Clearly."""
limits = "Tiny."
seeds = [1, 2]

[settings]
data = "text.txt"
layers = 1
heads = 2
width = 16
context = 16
batch = 4
steps = 20
eval-every = 10

[arms.muon]
optimizer = "muon"
tune.lr = [1e30, 0.05, 0.001]

[arms.adamw]
optimizer = "adamw"
sweep.lr = [1e-4, 1e30]

[measures]
gap = {kind = "paired", of = "muon", against = "adamw,lr=0.0001"}

[claims.loss]
says = "Muon's loss is <i>lower</i>."
lines = ["PASS if gap < 0", "KILL"]
)toml";

std::string replaced(std::string text, std::string_view old, std::string_view with) {
  const std::size_t at = text.find(old);
  EXPECT_NE(at, std::string::npos) << old;
  return text.replace(at, old.size(), with);
}

/// Each run's file without its first line, which holds a time.
std::map<std::string, std::string> metrics_in(const Path& record) {
  std::map<std::string, std::string> runs;
  for (const auto& entry : std::filesystem::directory_iterator(record / "runs")) {
    const std::string text = read_file(entry.path());
    runs[entry.path().filename()] = text.substr(text.find('\n') + 1);
  }
  return runs;
}

class Studies : public test::Workspace {
 protected:
  void SetUp() override {
    Workspace::SetUp();
    write_file("text.txt", test::sample_text());
    write_file("s.toml", example);
  }

  static void complete(const std::string& options = "") {
    output_of("study register s.toml " + options);
    output_of("study run s.toml --threads 2 " + options);
  }
};

TEST_F(Studies, RegistersSelectsScoresAndJudges) {
  expect_refusal("study run s.toml", "not registered");
  EXPECT_EQ(json_of("study register s.toml")["runs"], 9);
  expect_refusal("study verdict s.toml", "9 of 9 runs are missing");
  EXPECT_EQ(json_of("study run s.toml --threads 2")["made"], 9);
  EXPECT_EQ(json_of("study run s.toml")["made"], 0);
  EXPECT_FALSE(exists(Path("s/work")));

  EXPECT_THAT(output_of("study verdict s.toml"), AllOf(HasSubstr("loss: PASS"), HasSubstr("lr=0.05"),
                                                       HasSubstr("3 diverged"), HasSubstr("Tiny.")));
  EXPECT_THAT(output_of("study verdict s.toml --json"),
              testing::ContainsRegex(R"("claims": \[\{"name": "loss", "figure": -[^}]*"verdict": "PASS")"));

  output_of(
      "train --data text.txt --layers 1 --heads 2 --width 16 --context 16 --batch 4 --steps 20 "
      "--eval-every 10 --optimizer muon --lr 0.05 --seed 2 --out alone");
  EXPECT_EQ(metrics_in("s").at("muon,lr=0.05,seed=2.jsonl"), read_file("alone/metrics.jsonl"));
  const Metrics last = read_metrics("alone/metrics.jsonl").back();
  for (const auto& value : last.values) EXPECT_TRUE(is_metric(value.first)) << value.first;
}

TEST_F(Studies, TheDocumentedExampleRuns) {
  copy_file(Path(GYRE_ROOT) / "docs/examples/study.toml", "s.toml",
            std::filesystem::copy_options::overwrite_existing);
  complete();
  EXPECT_THAT(output_of("study verdict s.toml"), HasSubstr("12 runs"));
}

TEST_F(Studies, ItsReportKeepsTextAsText) {
  complete();
  write_file("s.toml", example + std::string("[figures.rates]\nkind = 'grid'\nof = ['muon', 'adamw']\n"
                                             "[figures.logits]\nkind = 'curves'\nof = ['muon', 'adamw']\n"
                                             "metric = 'attn_logit_max'\nbound = 'attn_logit_bound'\n"
                                             "[figures.gap]\nkind = 'paired'\nof = 'gap'\n"
                                             "caption = '</p><i>\"`touch hacked`'\n"));
  output_of("study report s.toml --pictures pictures");
  EXPECT_THAT(read_file("s/report.html"), AllOf(HasSubstr("<svg"), Not(HasSubstr("need gnuplot")),
                                                Not(HasSubstr("<i>")), Not(HasSubstr("<b>`"))));
  for (const char* name : {"rates", "logits", "gap"})
    EXPECT_THAT(read_file(fmt::format("pictures/s-{}.png", name)), testing::StartsWith("\x89PNG"));
  EXPECT_FALSE(exists(Path("hacked")));
}

TEST_F(Studies, RefusesWhateverChangedAfterRegistration) {
  const std::string first = output_of("study register s.toml --precision f32");
  EXPECT_EQ(output_of("study register s.toml --precision f32"), first);
  EXPECT_NE(output_of("study register s.toml --precision bf16"), first);
  write_file("s.toml", replaced(example, "Tiny.", "Small."));
  expect_refusal("study run s.toml", "register it again");
  write_file("s.toml", example);
  complete();

  const auto expect_refusal_after = [](const char* file, const char* old, const char* with, const char* words) {
    const std::string original = read_file(file);
    write_file(file, replaced(original, old, with));
    for (const char* action : {"register", "run", "verdict"})
      expect_refusal(fmt::format("study {} s.toml", action), words);
    write_file(file, original);
  };
  expect_refusal_after("s.toml", "Muon wins", "Muon loses", "in 'hypothesis'");
  expect_refusal_after("s.toml", "gap < 0", "gap < 1", "in 'claims'");
  expect_refusal_after("s.toml", "[1, 2]", "[1]", "in 'seeds'");
  expect_refusal_after("s/registration.toml", "batch = \"4\"", "batch = \"8\"", "was edited");
  expect_refusal_after("s/registration.toml", "format = 1", "format = 2", "newer Gyre");
  const char* run = "s/runs/muon,lr=0.05,seed=7.jsonl";
  expect_refusal_after(run, R"("batch": "4")", R"("batch": "8")", "other settings: batch");
  expect_refusal_after(run, R"("study": ")", R"("study": "0)", "another registration");
  expect_refusal_after(run, R"({"step": 10)", R"({"step": 20)", "evaluation at step 10");
  expect_refusal_after(run, "{", "[", "no run's file");

  rename(Path("s/runs/muon,lr=0.05,seed=1.jsonl"), "s/runs/muon,lr=0.05,seed=2.jsonl");
  expect_refusal("study verdict s.toml", "other settings: seed");
  remove(Path("s/runs/muon,lr=0.05,seed=2.jsonl"));
  expect_refusal("study verdict s.toml", "2 of 9 runs are missing");
  write_file("text.txt", test::sample_text() + "more");
  expect_refusal("study run s.toml", "text.txt, has changed");
}

TEST_F(Studies, SurvivesAMoveCommentsAndWindowsLineEnds) {
  complete();
  const std::string verdict = output_of("study verdict s.toml");
  std::string saved = "\xEF\xBB\xBF# A comment.\r\n";
  for (const char letter : replaced(example, "steps = 20\neval-every = 10", "eval-every = 10\nsteps=20"))
    saved += letter == '\n' ? "\r\n" : std::string(1, letter);
  create_directory(Path("moved"));
  write_file("moved/s.TOML", saved);
  for (const char* name : {"s", "text.txt"}) rename(Path(name), Path("moved") / name);
  remove(Path("moved/s/runs/muon,lr=0.05,seed=2.jsonl"));
  EXPECT_EQ(json_of("study run moved/s.TOML")["made"], 1);
  EXPECT_EQ(output_of("study verdict moved/s.TOML"), verdict);
}

TEST_F(Studies, ShardsShareTheRunsAndGiveTheSameRecord) {
  complete();
  output_of("study register s.toml --out shared");
  double made = 0;
  for (const int shard : {1, 2, 3, 1, 2, 3}) {
    const double share = json_of(fmt::format("study run s.toml --out shared --shard {}/3", shard))["made"];
    EXPECT_LE(share, 4);
    made += share;
  }
  EXPECT_EQ(made, 9);
  EXPECT_EQ(metrics_in("shared"), metrics_in("s"));
  expect_refusal("study run s.toml --shard 0/3", "I of shard");
}

TEST_F(Studies, ShardsThatEndTogetherLeaveOneWholeReport) {
  complete();
  const std::string page = read_file("s/report.html");
  remove(Path("s/report.html"));
  {
    const RunFolder other_shard("s");
    output_of("study run s.toml --shard 1/2");
    EXPECT_FALSE(exists(Path("s/report.html")));
  }
  output_of("study run s.toml --shard 2/2");
  EXPECT_EQ(read_file("s/report.html"), page);
}

TEST_F(Studies, ACopiedRegistrationRepeatsItsSettingsAndKeepsFolders) {
  complete("--precision bf16");
  create_directory(Path("again"));
  copy_file(Path("s/registration.toml"), "again/registration.toml");
  EXPECT_EQ(json_of("study run s.toml --out again --jobs 1 --keep")["made"], 9);
  EXPECT_EQ(metrics_in("again"), metrics_in("s"));
  EXPECT_THAT(read_file("again/work/muon,lr=0.05,seed=2/config.toml"), HasSubstr("bf16"));
  EXPECT_TRUE(exists(Path("again/work/muon,lr=0.05,seed=2/checkpoint.safetensors")));
  EXPECT_TRUE(exists(Path("again/work/muon,lr=0.05,seed=2/report.html")));
}

TEST_F(Studies, AResumedRunCountsItsEarlierSeconds) {
  output_of("study register s.toml --out timed");
  create_directories(Path("timed/work/muon,lr=0.05,seed=7"));
  write_file("timed/work/muon,lr=0.05,seed=7/seconds", "5000");
  output_of("study run s.toml --out timed");
  const std::string run = read_file("timed/runs/muon,lr=0.05,seed=7.jsonl");
  EXPECT_GE(Metrics{parse_json_numbers(run.substr(0, run.find('\n'))).value()}["seconds"], 5000);
}

TEST_F(Studies, AStopSavesTheRunsUnderWay) {
  write_file("s.toml",
             replaced(example, "steps = 20\neval-every = 10", "steps = 1000000\neval-every = 1000000"));
  output_of("study register s.toml");
  Program program(command("study run s.toml --threads 2"));
  const Path checkpoint = "s/work/muon,lr=0.05,seed=7/checkpoint.safetensors";
  while (!exists(checkpoint)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  const auto saved = last_write_time(checkpoint);
  expect_refusal("study run s.toml", "in use");
  program.send(SIGTERM);
  const ProgramResult result = program.wait();
  EXPECT_EQ(result.status, 1);
  EXPECT_THAT(result.errors, HasSubstr("the same command continues"));
  EXPECT_GT(last_write_time(checkpoint), saved);
  EXPECT_TRUE(exists(checkpoint.parent_path() / "seconds"));
}

TEST_F(Studies, APostHocStudyGetsNoVerdict) {
  const std::string text = "post-hoc = true\n" + std::string(example);
  write_file("s.toml", text);
  expect_refusal("study register s.toml", "no claims");
  write_file("s.toml", text.substr(0, text.find("[claims")));
  complete();
  EXPECT_THAT(output_of("study verdict s.toml"), HasSubstr("post hoc"));
  EXPECT_THAT(output_of("study verdict s.toml --json"), HasSubstr(R"("claims": [])"));
}

TEST_F(Studies, RefusesAMistakeBeforeItIsRegistered) {
  const std::vector<std::array<const char*, 3>> mistakes{
      {"layers = 1", "leyers = 1", "line 11: unknown key 'leyers'"},
      {"limits", "limit", "needs the key 'limits'"},
      {"seeds = [1, 2]", "seeds = [1, 7]", "must be scored on others"},
      {"seeds = [1, 2]", "seeds = [1, 1]", "each given once"},
      {"batch = 4", "seed = 4", "list of 'seeds'"},
      {"batch = 4", "out = 'x'", "for `gyre study run` to choose"},
      {"batch = 4", "momentum = 0.9", "arm adamw,lr=0.0001: momentum would have no effect"},
      {"text.txt", "none.txt", "cannot read"},
      {"arms.adamw", "arms.'../x'", "a name starts with a letter"},
      {"arms.adamw", "arms.'a<b>`touch hacked`'", "a name starts with a letter"},
      {"[1e-4, 1e30]", "[1e-4, 1e-4]", "twice"},
      {"optimizer = \"adamw\"", "seeds = [3, 4]", "need the same seeds"},
      {"adamw,lr=0.0001", "adam", "no arm or point 'adam'"},
      {"adamw,lr=0.0001", "adamw", "name one point"},
      {"\"paired\",", "\"paired\", metric = 'val_loss',", "unknown metric 'val_loss'"},
      {"\"paired\"", "\"drift\", across = 'dropout'", "give 'dropout' a number"},
      {"\"paired\",", "\"paired\", metric = 'val_accuracy',", "not all of these runs have val_accuracy"},
      {"seeds =", "selection.metric = 'probe_accuracy'\nseeds =", "not all of these runs have probe"},
      {"context = 16", "context = 1000", "too short"},
      {"optimizer = \"adamw\"", "like = 'muon'\nlr = 1", "set lr too"},
      {"gap < 0", "gap<0", "a line must read like"},
      {"gap < 0", "gaps < 0", "no measure 'gaps'"},
      {", \"KILL\"", "", "end with a verdict"},
  };
  for (const auto& [old, with, words] : mistakes) {
    write_file("s.toml", replaced(example, old, with));
    expect_refusal("study register s.toml", words);
  }
  EXPECT_FALSE(exists(Path("s")));
  expect_refusal("study verdict d003", "d001, d001-followup, d002");
  expect_refusal("study verdict d002 --keep", "--keep is for `gyre study run`");
}

TEST_F(Studies, RefusesOneVariantTooManyAndANameTooLong) {
  const std::string start = "hypothesis = ''\nlimits = ''\nseeds = [1]\nsettings.data = 'copy'\n";
  std::string hundred;
  for (int i = 1; i <= 100; ++i) hundred += fmt::format("{},", i);
  write_file("s.toml",
             start + fmt::format("[arms.a]\nsweep = {{steps = [{0}], batch = [{0}]}}\n[arms.b]", hundred));
  expect_refusal("study register s.toml", "line 7: a study has at most 10000 variants");
  write_file("s.toml", start + fmt::format("[arms.{:a<201}]", ""));
  expect_refusal("study register s.toml", "too long for a file's name");
}

TEST(Pace, ScalesTheTimingNearestInSize) {
  Pace pace;
  pace.record(10, 0, 9);
  EXPECT_TRUE(std::isnan(pace.seconds_for(1)));
  pace.record(10, 1, 8);
  pace.record(10, 3, 12);
  pace.record(1000, 1, 100);
  EXPECT_DOUBLE_EQ(pace.seconds_for(2), 1);
  EXPECT_DOUBLE_EQ(pace.seconds_for(80), 40);
  EXPECT_DOUBLE_EQ(pace.seconds_for(200), 20);
  EXPECT_DOUBLE_EQ(pace.seconds_for(4000), 400);
}

}  // namespace
}  // namespace gyre::lab
