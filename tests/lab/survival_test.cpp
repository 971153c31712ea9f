// Runs and studies under kills and on a full disk. GYRE_KILLS says how many kills each test makes.

#include <csignal>
#include <fstream>
#include <thread>

#include "lab/run/checkpoint.hpp"
#include "lab/run/folder.hpp"
#include "lab/support/values.hpp"
#include "tests/lab/program.hpp"

namespace gyre::lab {
namespace {

constexpr Index steps = 24, eval_every = 2, evaluations = steps / eval_every + 1;

/// Empty if there is no such file, which may go at any moment.
std::string contents_of(const Path& path) {
  std::ifstream file(path);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::string after_first_line(const std::string& text) { return text.substr(text.find('\n') + 1); }

void wait_until(const std::function<bool()>& condition) {
  for (int tries = 0; !condition(); ++tries) {
    require(tries < 600'000, "the program makes no progress");
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
}

/// One of the runs that a command makes in the folder `out`.
struct WatchedRun {
  /// Its metrics, when nothing disturbs it.
  std::string metrics;
  Path folder;
  /// Where a study keeps it once it has ended.
  Path file;

  Index evaluations_made() const {
    return exists(file) ? evaluations : std::ranges::count(contents_of(folder / metrics_name), '\n');
  }

  /// The step from which it would go on, or one past the last if it has ended. All on the disk must be sound.
  Index checked_step() const {
    if (exists(file)) {
      EXPECT_EQ(after_first_line(read_file(file)), metrics);
      return steps + 1;
    }
    EXPECT_THAT(metrics, testing::StartsWith(contents_of(folder / metrics_name)));
    const Index step = exists(folder / checkpoint_name) ? SavedModel(folder).step() : -eval_every;
    // Only the checkpoint of the last evaluation may be missing.
    EXPECT_THAT(evaluations_made() - step / eval_every, testing::AnyOf(1, 2)) << folder;
    return step;
  }
};

/// The parameter says whether the command is `study run` or `train`.
class Survival : public test::Workspace, public testing::WithParamInterface<bool> {
 protected:
  static bool is_study() { return GetParam(); }
  static std::string command_into(const std::string& folder) {
    return (is_study() ? "study run s.toml --threads 2 --out " : "train --config c.toml --resume --out ") +
           folder;
  }

  void SetUp() override {
    Workspace::SetUp();
    write_file("text", test::sample_text());
    const std::string settings = fmt::format(
        "data = 'text'\nlayers = 1\nheads = 2\nwidth = 8\ncontext = 8\nbatch = 4\ndropout = 0.1\nsteps = "
        "{}\neval-every = {}\n",
        steps, eval_every);
    write_file("c.toml", settings);
    write_file("s.toml", "hypothesis = ''\nlimits = ''\nseeds = [1, 2]\n[settings]\n" + settings +
                             "[arms.tuned]\ntune.lr = [0.01, 0.03]\n[arms.plain]\noptimizer = 'dervish'");
    if (is_study()) output_of("study register s.toml --out whole");
    output_of(command_into("whole"));
    if (is_study()) {
      for (const Path& file : std::filesystem::directory_iterator("whole/runs"))
        runs_.push_back(
            {after_first_line(read_file(file)), "out/work" / file.stem(), "out/runs" / file.filename()});
    } else {
      runs_.push_back({read_file("whole/metrics.jsonl"), "out"});
    }
    start_afresh();
  }

  void start_afresh() {
    remove_all(Path("out"));
    saved_steps_.assign(runs_.size(), -eval_every);
    if (!is_study()) return;
    create_directory(Path("out"));
    copy_file(Path("whole/registration.toml"), "out/registration.toml");
  }

  Index evaluations_left() const {
    Index left = 0;
    for (const WatchedRun& run : runs_) left += evaluations - run.evaluations_made();
    return left;
  }

  void expect_nothing_lost() {
    // A study's workers hold its lock, and die a moment after it.
    wait_until([] { return !exists(Path("out")) || File("out", File::Mode::read).try_lock(); });
    for (std::size_t i = 0; i < runs_.size(); ++i) {
      const Index step = runs_[i].checked_step();
      EXPECT_GE(step, std::exchange(saved_steps_[i], step)) << runs_[i].folder;
    }
  }

  void expect_the_undisturbed_end() {
    output_of(command_into("out"));
    expect_nothing_lost();
    EXPECT_EQ(evaluations_left(), 0);
    if (is_study()) {
      EXPECT_EQ(output_of("study verdict s.toml --json --out out"),
                output_of("study verdict s.toml --json --out whole"));
    } else {
      EXPECT_TRUE(test::same_run("whole", "out"));
    }
  }

 private:
  std::vector<WatchedRun> runs_;
  std::vector<Index> saved_steps_;
};

TEST_P(Survival, KillsAtRandomMomentsLoseNothing) {
  const char* asked = std::getenv("GYRE_KILLS");
  const Index count = asked != nullptr ? parse_integer("GYRE_KILLS", asked, 1) : 12;
  for (Index kills = 0, attempt = 0; kills < count && !HasFailure(); ++attempt) {
    // A moment is a few evaluations and then a delay. With no evaluation, it falls into the program's start.
    const Random random = Random().fork("kills").fork(attempt);
    const Index further = random.below(4, 0), goal = std::max<Index>(evaluations_left() - further, 0);
    Program program(command(command_into("out")));
    wait_until([&] { return evaluations_left() <= goal; });
    std::this_thread::sleep_for(std::chrono::microseconds(random.below(further == 0 ? 80'000 : 6'000, 1)));
    program.send(SIGKILL);
    const ProgramResult result = program.wait();
    ASSERT_THAT(result.status, testing::AnyOf(0, 128 + SIGKILL)) << result.errors;
    kills += result.status == 0 ? 0 : 1;
    expect_nothing_lost();
    if (evaluations_left() > 0) continue;
    expect_the_undisturbed_end();
    start_afresh();
  }
  expect_the_undisturbed_end();
}

TEST_P(Survival, ADiskThatFillsLosesNothing) {
  // In blocks of 512 bytes: too few for the configuration, and for a checkpoint.
  const auto fail_at_each_write = [&] {
    for (const int blocks : {1, 8}) {
      const ProgramResult result = run_gyre(command_into("out"), fmt::format("ulimit -f {}", blocks));
      EXPECT_EQ(result.status, 1);
      EXPECT_THAT(result.errors, testing::ContainsRegex("cannot write out/.*File too large"));
      expect_nothing_lost();
    }
  };
  fail_at_each_write();
  const Index half = evaluations_left() / 2;
  Program program(command(command_into("out")));
  wait_until([&] { return evaluations_left() <= half; });
  program.send(SIGKILL);
  program.wait();
  expect_nothing_lost();
  if (evaluations_left() > 0) fail_at_each_write();
  expect_the_undisturbed_end();
}

INSTANTIATE_TEST_SUITE_P(Of, Survival, testing::Bool(),
                         [](const auto& info) { return info.param ? "AStudy" : "ARun"; });

}  // namespace
}  // namespace gyre::lab
