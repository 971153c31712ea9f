#include "lab/study/verdict.hpp"

#include <algorithm>

#include "lab/study/measures.hpp"
#include "lab/support/values.hpp"
#include "tests/lab/workspace.hpp"

// Statistics, measures and verdicts, on records whose numbers are known.

namespace gyre::lab {
namespace {

using testing::AllOf;
using testing::HasSubstr;

const Path studies = Path(GYRE_ROOT) / "studies";

/// A run's loss at a step; NaN from where it diverges.
using Loss = std::function<double(const Given& settings, double step)>;

double number(const Given& settings, const char* name) { return parse_number(name, settings.at(name)); }

/// Saves a made-up run for each that the record lacks. The spectral norm is a tenth of the loss.
void fill(const Record& record, const Loss& loss) {
  create_directories(record.folder() / runs_name);
  for (auto missing = record.missing_runs(); !missing.empty(); missing = record.missing_runs()) {
    StudyRun run{.settings = record.settings_of(missing[0]), .isa = "none"};
    const auto steps = std::llround(number(run.settings, "steps"));
    for (Index step = 0; step <= steps && run.divergence.empty(); step += 100) {
      const double value = loss(run.settings, step);
      if (std::isnan(value)) {
        run.divergence = "overflow";
      } else {
        run.history.push_back({{{"step", step},
                                {"val_nll", value},
                                {"probe_accuracy", 1 / value},
                                {"spectral_max", value / 10},
                                {"attn_logit_max", 1},
                                {"attn_logit_bound", 2}}});
      }
    }
    record.save(missing[0], run);
  }
}

class Verdicts : public test::Workspace {
 protected:
  static Estimates measure(const std::string& arms_and_measures, const Loss& loss) {
    write_file("s.toml", "hypothesis = ''\nlimits = ''\nseeds = [1, 2, 3]\n[settings]\ndata = 'copy'\n" +
                             arms_and_measures);
    const Study study = read_study("s.toml");
    register_study(study, "s", "f32");
    const Record record(study, "s");
    fill(record, loss);
    Estimates estimates;
    for (const Measure& each : study.measures) estimates[each.name] = estimate(record, each);
    return estimates;
  }
};

TEST(Statistics, IntervalsFollowStudentsT) {
  const Estimate mean = estimate_mean({1, 2, 3, 4, 5});
  EXPECT_NEAR((mean.high - 3) / std::sqrt(0.5), 2.776, 5e-4);
  EXPECT_DOUBLE_EQ(mean.low + mean.high, 6);
  EXPECT_TRUE(std::isnan(estimate_mean({1}).low));

  // Residuals of 0.1, −0.3, 0.3 and −0.1 about a slope of 0.6, and t = 4.303 for two degrees of freedom.
  const Estimate slope = estimate_slope({{0, 0.1}, {1, 0.3}, {2, 1.5}, {3, 1.7}});
  EXPECT_NEAR(slope.value, 0.6, 1e-12);
  EXPECT_NEAR(slope.high, 0.6 + 4.303 * std::sqrt(0.2 / 2 / 5), 1e-4);
}

TEST(Statistics, ReadsCurvesBetweenTheirPoints) {
  EXPECT_NEAR(lowest_at({{0, 1.44}, {1, 0.04}, {3, 3.24}}), 1.2, 1e-12);
  EXPECT_EQ(lowest_at({{0, 2}, {1, 1}, {2, INFINITY}}), 1);
  EXPECT_TRUE(std::isnan(lowest_at({{0, 2}, {1, 1}})));
  EXPECT_DOUBLE_EQ(first_down_to({{0, 4}, {10, 2}, {20, 3}, {30, 1}}, 2.5), 7.5);
  EXPECT_EQ(first_down_to({{0, 4}, {10, 2}}, 1), INFINITY);
}

TEST(PassLines, TheFirstThatHoldsDecides) {
  const std::vector lines{PassLine("VERY GOOD if a.high < 0 and b >= 2"), PassLine("EVEN if a == b"),
                          PassLine("BAD if a.low > -1e-3"), PassLine("UNCLEAR")};
  const auto verdict = [&](Estimate a, double b) { return verdict_of(lines, {{"a", a}, {"b", {b}}}); };
  EXPECT_EQ(verdict({-2, -3, -1}, 2), "VERY GOOD");
  EXPECT_EQ(verdict({-2, -3, -1}, 1.9), "UNCLEAR");
  EXPECT_EQ(verdict({-2, -4, 0}, 2), "UNCLEAR");
  EXPECT_EQ(verdict({1, 0, 2}, 1), "EVEN");
  EXPECT_EQ(verdict({1, 0, 2}, 3), "BAD");
  EXPECT_EQ(verdict({1}, 2), "UNDECIDED");
  EXPECT_EQ(verdict({1}, 1), "EVEN");
}

TEST_F(Verdicts, ThePublishedLossesGiveThePublishedIntervalsAndVerdicts) {
  // From the Cassandra Collective's Dervish record, by schedule, optimizer, rate and MONA's beta.
  const std::map<std::string, std::map<std::string, double>> published = [] {
    std::map<std::string, std::map<std::string, double>> losses;
    const auto add = [&](const char* arm, const std::array<double, 5>& values) {
      for (std::size_t i = 0; i < values.size(); ++i)
        losses[arm][std::array{"23", "29", "31", "37", "41"}[i]] = values[i];
    };
    add("linear muon 0.02 0", {1.489924, 1.476218, 1.487904, 1.485756, 1.484349});
    add("linear mona 0.01 0.98", {1.493232, 1.488893, 1.500126, 1.492835, 1.489879});
    add("linear dervish 0.0125 0", {1.519307, 1.510405, 1.512000, 1.496758, 1.516085});
    add("linear dervish 0.0125 0.99", {1.522055, 1.504040, 1.503184, 1.503868, 1.516154});
    add("constant muon 0.01 0", {1.529004, 1.535686, 1.538061, 1.530854, 1.530269});
    add("constant mona 0.01 0.99", {1.536077, 1.535163, 1.538859, 1.536307, 1.532233});
    add("constant dervish 0.0125 0", {1.595479, 1.590607, 1.589118, 1.594888, 1.576600});
    add("constant dervish 0.0125 0.99", {1.610399, 1.602486, 1.601757, 1.612142, 1.596688});
    return losses;
  }();
  copy_file(studies / "d002" / registration_name, registration_name);
  const Study study = read_study(studies / "d002.toml");
  const Record record(study, ".");
  fill(record, [&](const Given& run, double /*step*/) {
    const std::string arm =
        fmt::format("{} {} {} {}", run.at("schedule"), run.at("optimizer"), run.at("lr"), run.at("mona-beta"));
    return run.at("seed") != "7" ? published.at(arm).at(run.at("seed")) : published.contains(arm) ? 1 : 2;
  });

  const Verdict verdict(record);
  std::map<std::string, std::string> verdicts;
  for (const Claim& claim : study.claims) verdicts[claim.name] = verdict.of(claim);
  EXPECT_EQ(verdicts, (std::map<std::string, std::string>{{"bound", "HELD"},
                                                          {"mona-linear", "REVERSED"},
                                                          {"mona-constant", "NOT REPLICATED"},
                                                          {"dervish-linear", "PASS"},
                                                          {"dervish-constant", "PARTIAL"},
                                                          {"both-linear", "NEUTRAL"},
                                                          {"both-constant", "HURTS"}}));
  const auto rounded = [&](const char* name) {
    const Estimate gap = estimate(record, *std::ranges::find(study.measures, name, &Measure::name));
    return fmt::format("{:+.3f} [{:+.3f}, {:+.3f}]", gap.value, gap.low, gap.high);
  };
  EXPECT_EQ(rounded("dervish-linear"), "+0.026 [+0.015, +0.038]");
  EXPECT_EQ(rounded("dervish-constant"), "+0.057 [+0.046, +0.067]");
}

TEST_F(Verdicts, BasinsAndDriftsComeFromTheGrid) {
  // The best rate halves when the width grows fourfold, and the largest rate diverges.
  const Estimates found = measure(R"(
    [arms.a]
    sweep.width = [16, 64, 256]
    tune.lr = [1, 2, 4, 8, 16, 32, 64]
    [measures]
    drift = {kind = "drift", of = "a"}
    basin = {kind = "basin", of = "a,width=64", within = 2}
    low-basin = {kind = "basin", of = "a,width=64", within = 2, ceiling = 2}
    all = {kind = "basin", of = "a,width=64", within = inf}
    best = {kind = "mean", of = "a,width=64", metric = "val_nll / lr"}
    norm = {kind = "invariant", of = "a,width=64", metric = "spectral_max"})",
                                  [](const Given& run, double step) {
                                    const double miss =
                                        std::log2(number(run, "lr") * std::sqrt(number(run, "width")) / 40);
                                    return run.at("lr") == "64" && step > 0 ? NAN : 1 + miss * miss;
                                  });
  EXPECT_NEAR(found.at("drift").value, -0.5, 1e-9);
  EXPECT_EQ(found.at("basin").value, 3);
  EXPECT_EQ(found.at("low-basin").value, 2);
  EXPECT_EQ(found.at("all").value, 6);
  EXPECT_NEAR(found.at("best").value, (1 + std::pow(std::log2(0.8), 2)) / 4, 1e-12);
  EXPECT_EQ(found.at("norm").value, INFINITY);
}

TEST_F(Verdicts, AGridMayHoldAValueThatRunsLeaveUnrecorded) {
  const Estimates estimates = measure(
      "[arms.a]\nsweep.norm-epsilon = [1e-6, 1e-5]\n[measures]\n"
      "wide = {kind = 'basin', of = 'a', along = 'norm-epsilon', within = 1}\n"
      "scaled = {kind = 'mean', of = 'a', metric = 'val_nll * norm-epsilon'}",
      [](const Given& /*settings*/, double /*step*/) { return 2; });
  EXPECT_EQ(estimates.at("wide").value, 2);
  EXPECT_DOUBLE_EQ(estimates.at("scaled").value, 2e-5);
}

TEST(RunFiles, ALineMayNestAsDeepAsItLikes) {
  const std::string nested = std::string(500'000, '[') + std::string(500'000, ']');
  const std::vector<Metrics> history =
      parse_metrics(R"({"a": )" + nested + R"(, "b": {"step": 9}, "step": 3})", "a file");
  EXPECT_EQ(history.at(0).values, (NamedNumbers{{"step", 3}}));
}

TEST_F(Verdicts, ALineOverASweepMustHoldAtEveryPoint) {
  // The wider model is better on average, but its seeds disagree.
  const Estimates found =
      measure(R"(
    [arms.a]
    sweep.width = [16, 32]
    [arms.b]
    width = 64
    [measures]
    gap = {kind = "paired", of = "a", against = "b"})",
              [](const Given& run, double /*step*/) {
                return run.at("width") == "64" ? 10 : run.at("width") == "16" ? 9 : 6 + number(run, "seed");
              });
  EXPECT_EQ(found.at("gap").value, -1);
  EXPECT_NEAR(found.at("gap").high, -2 + 4.303 / std::sqrt(3), 1e-3);
}

TEST_F(Verdicts, ADivergedRunEarnsNothing) {
  const Estimates found =
      measure(R"(
    [arms.a]
    [measures]
    loss = {kind = "mean", of = "a"}
    probe = {kind = "mean", of = "a", metric = "probe_accuracy"}
    growth = {kind = "mean", of = "a", metric = "spectral_max", read = "growth"}
    limit = {kind = "invariant", of = "a", metric = "probe_accuracy"}
    steps = {kind = "steps", of = "a", level = 5})",
              [](const Given& run, double step) { return run.at("seed") == "2" && step > 500 ? NAN : 1; });
  for (const char* name : {"loss", "limit", "steps"}) EXPECT_EQ(found.at(name).value, INFINITY) << name;
  EXPECT_EQ(found.at("probe").value, -INFINITY);
  EXPECT_TRUE(std::isnan(found.at("growth").value));
}

TEST_F(Verdicts, StepsAndPairsCompareEachSeedWithItself) {
  // The loss falls in a straight line, at a slope that is the rate, from a height that follows the seed.
  const Estimates found = measure(
      R"(
    [arms.slow]
    tune.lr = [1, 0.5]
    [arms.fast]
    lr = 4
    [arms.follower]
    tuned-as = "slow"
    tune.lr = [2, 3]
    sweep.steps = [200, 800]
    [measures]
    share = {kind = "steps", of = "fast", against = "slow"}
    by-length = {kind = "steps", of = "follower", against = "slow"}
    never = {kind = "steps", of = "slow", against = "fast"}
    level = {kind = "steps", of = "fast", level = 8}
    probe = {kind = "steps", of = "fast", against = "slow", metric = "probe_accuracy"}
    worst = {kind = "paired", of = "follower", against = ["slow", "fast"]}
    start = {kind = "mean", of = "fast", read = "peak"}
    growth = {kind = "mean", of = "fast", read = "growth"}
    norm = {kind = "invariant", of = ["slow", "fast"], metric = "spectral_max"})",
      [](const Given& run, double step) { return 8 + number(run, "seed") - number(run, "lr") * step / 1000; });
  EXPECT_NEAR(found.at("share").high, 0.25, 1e-9);
  EXPECT_NEAR(found.at("by-length").high, 0.5, 1e-9);
  EXPECT_EQ(found.at("never").value, INFINITY);
  EXPECT_NEAR(found.at("level").value, 500, 1e-9);
  EXPECT_NEAR(found.at("probe").value, 0.25, 2e-3);
  EXPECT_NEAR(found.at("worst").low, 3.6, 1e-9);
  EXPECT_NEAR(found.at("start").value, 10, 1e-9);
  EXPECT_NEAR(found.at("growth").value, (5.0 / 9 + 6.0 / 10 + 7.0 / 11) / 3, 1e-9);
  EXPECT_NEAR(found.at("norm").value, 1.5, 1e-9);  // At step 0 of a run on the selection's seed.
}

TEST(Results, TheDocsGiveWhatTheRunFilesGive) {
  const std::string results = read_file(Path(GYRE_ROOT) / "docs/results.md");
  Index claims = 0;
  for (const auto& entry : std::filesystem::directory_iterator(studies)) {
    if (entry.path().extension() != ".toml") continue;
    const Study study = read_study(entry.path());
    const Record record(study, studies / study.name());
    const std::size_t start = results.find("\n## " + study.name() + ":");
    ASSERT_NE(start, std::string::npos) << study.name();
    const std::string section = results.substr(start, results.find("\n## ", start + 1) - start);
    const bool has_run = record.missing_runs().empty();
    EXPECT_EQ(!section.contains("Registered, and not yet run"), has_run) << study.name();
    if (!has_run) continue;
    const Verdict verdict(record);
    for (const Claim& claim : study.claims) {
      EXPECT_THAT(split(section, '\n'), testing::Contains(AllOf(HasSubstr("| `" + claim.name + "` |"),
                                                                HasSubstr(verdict.figure(claim.figure)),
                                                                HasSubstr("**" + verdict.of(claim) + "**"))))
          << study.name();
      ++claims;
    }
  }
  EXPECT_GT(claims, 0);
}

}  // namespace
}  // namespace gyre::lab
