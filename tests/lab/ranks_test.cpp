// Runs on several ranks, under the real mpirun.

#include <csignal>
#include <thread>

#include "lab/ranks/launch.hpp"
#include "lab/run/config_file.hpp"
#include "lab/run/folder.hpp"
#include "lab/run/trainer.hpp"
#include "tests/lab/image_files.hpp"
#include "tests/lab/program.hpp"
#include "tests/lab/token_files.hpp"

namespace gyre::lab {
namespace {

using testing::HasSubstr;

const std::string tiny =
    "train --data text --layers 1 --heads 2 --width 16 --context 12 --batch 5 --steps 4 --precision f32 ";
const std::string endless = tiny + "--steps 1000000000 --eval-every 1000000000 ";

class Launched : public test::Workspace {
 protected:
  void SetUp() override {
    Workspace::SetUp();
    write_file("text", test::sample_text());
  }
};

class OnRanks : public Launched {
 protected:
  void SetUp() override {
    Launched::SetUp();
    if (std::string_view(GYRE_MPIRUN).empty()) GTEST_SKIP() << "this build has no MPI";
  }
};

/// Through a shell, in which $0 is gyre. Ranks keep to this machine, and do not spin on its few cores.
std::vector<std::string> mpirun(const std::string& arguments) {
  return {"sh", "-c",
          fmt::format(
              "TMPDIR=$PWD exec '{}' --quiet --allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 "
              "--mca btl self,vader --mca oob_tcp_if_include lo --mca mpi_yield_when_idle 1 "
              "--mca odls_base_sigkill_timeout 0 --timeout 300 {}",
              GYRE_MPIRUN, arguments),
          GYRE_PROGRAM};
}

std::string on_ranks(int count, const std::string& arguments) {
  return fmt::format("-n {} \"$0\" {}", count, arguments);
}

/// Each leaves its process's id in the file pidRANK.
std::string on_known_ranks(int count, const std::string& arguments) {
  return fmt::format(R"(-n {} sh -c 'echo $$ >pid$OMPI_COMM_WORLD_RANK && exec "$0" {}' "$0")", count,
                     arguments);
}

ProgramResult succeed(const std::string& arguments) {
  ProgramResult result = Program(mpirun(arguments)).wait();
  EXPECT_EQ(result.status, 0) << result.errors;
  return result;
}

void expect_one_message(const ProgramResult& result, int status, const std::string& words) {
  EXPECT_EQ(result.status, status) << result.errors;
  EXPECT_EQ(result.output, "");
  EXPECT_EQ(result.errors.find("gyre: "), result.errors.rfind("gyre: ")) << result.errors;
  EXPECT_THAT(result.errors, testing::ContainsRegex("gyre: " + words));
}

void expect_failure(const std::string& arguments, int status, const std::string& words) {
  expect_one_message(Program(mpirun(arguments)).wait(), status, words);
}

void await_file(const Path& path) {
  for (int tries = 0; !exists(path); ++tries) {
    ASSERT_LT(tries, 60'000) << path << " did not appear";
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

/// Weights and the optimizer's state.
void expect_same_tensors(const Path& actual, const Path& expected, double tolerance = 2e-3) {
  auto tensors = test::read_tensors(actual);
  for (const auto& [name, tensor] : test::read_tensors(expected))
    EXPECT_LT(test::relative_error(tensors.at(name), tensor), tolerance) << actual << " " << name;
}

void expect_same_to_rounding(const Path& actual, const Path& expected) {
  expect_same_tensors(actual / checkpoint_name, expected / checkpoint_name);
  const std::vector<Metrics> lines = read_metrics(actual / metrics_name),
                             wanted = read_metrics(expected / metrics_name);
  ASSERT_EQ(lines.size(), wanted.size());
  for (std::size_t i = 0; i < lines.size(); ++i) {
    for (const auto& [name, value] : wanted[i].values)
      EXPECT_NEAR(lines[i][name], value, 1e-4 * std::max(1.0, std::abs(value))) << actual << " " << name;
  }
}

/// Each is a configuration's lines, over those of a small run.
void expect_agreement(const std::vector<Given>& runs, const std::vector<int>& rank_counts) {
  std::string files;
  for (std::size_t i = 0; i < runs.size(); ++i) {
    Given given = merged({{"data", "text"},
                          {"width", "16"},
                          {"batch", "5"},
                          {"steps", "3"},
                          {"eval-every", "2"},
                          {"precision", "f32"}},
                         runs[i]);
    if (!given.contains("model"))
      given.insert({{"layers", "1"}, {"heads", "2"}, {"context", "12"}, {"dropout", "0.1"}});
    write_file(std::to_string(i), format_config(resolve(given)));
    files += fmt::format(" {}", i);
  }
  const auto train_each = [&](int count) {
    succeed(fmt::format("-x OMP_NUM_THREADS=1 -n {} '{}' {}", count, GYRE_TRAIN_EACH, files));
  };
  train_each(1);
  for (const int count : rank_counts) {
    train_each(count);
    for (std::size_t i = 0; i < runs.size(); ++i) {
      SCOPED_TRACE(testing::PrintToString(runs[i]));
      expect_same_to_rounding(fmt::format("{}-on-{}", i, count), fmt::format("{}-on-1", i));
    }
  }
}

TEST_F(OnRanks, EveryOptimizerAndModelGivesTheSameRunOnOneTwoAndThree) {
  test::write_idx_pair("a", 40);
  write_file("ids.bin", test::counting_ids(600));
  std::vector<Given> runs = {
      {{"model", "mlp"}, {"data", "a-images-idx3-ubyte"}},
      {{"attention", "mla"}, {"optimizer", "muonclip"}, {"qk-clip", "0.001"}},
      {{"experts", "4"}, {"balance", "1"}, {"qk-norm", "true"}, {"optimizer", "dervish"}},
      {{"tie-head", "true"}, {"data", "ids.bin"}, {"vocabulary", "40"}, {"accumulate", "2"}},
      {{"data", "copy"}, {"copy-lines", "50"}, {"copy-weight", "9"}, {"context", "80"}},
      {{"weight-decay", "1"}, {"decay-mode", "random"}},
      {{"optimizer", "tether"}, {"cap", "0.05"}}};
  for (const std::string& name : optim::optimizer_names())
    runs.push_back({{"optimizer", name}, {"clip", "0.5"}});
  expect_agreement(runs, {2, 3});
}

TEST_F(OnRanks, TheyMayOutnumberMatricesSequencesAndValidationWindows) {
  expect_agreement({{{"batch", "2"}, {"val-tokens", "24"}, {"optimizer", "muonclip"}, {"qk-clip", "0.001"}},
                    {{"batch", "1"}, {"val-tokens", "12"}, {"experts", "2"}}},
                   {5});
}

TEST_F(OnRanks, TheFirstAloneSpeaksAndTheyDivideTheCores) {
  const ProgramResult result = succeed(on_ranks(2, tiny + "--json"));
  EXPECT_EQ(std::ranges::count(result.output, '\n'), 1);
  EXPECT_THAT(result.errors, testing::StartsWith("runs/tether-1: "));
  EXPECT_EQ(result.errors.rfind("runs/"), 0);
  EXPECT_THAT(result.errors,
              HasSubstr(fmt::format("2 ranks of {} thread", std::getenv("OMP_NUM_THREADS") != nullptr
                                                                ? thread_count()
                                                                : std::max(thread_count() / 2, 1))));
  EXPECT_TRUE(exists(Path("runs/tether-1") / report_name));
  EXPECT_FALSE(exists(Path("runs/tether-2")));
}

TEST_F(OnRanks, ACheckpointResumesOnAnotherNumberOfThem) {
  for (const char* folder : {"one", "three"}) std::filesystem::copy(GYRE_RUN_V1, folder);
  output_of("train --out one --resume");
  succeed(on_ranks(3, "train --out three --resume"));
  expect_same_to_rounding("three", "one");
}

TEST_F(OnRanks, ASignalToOneMakesAllSaveTheSameStep) {
  Program job(mpirun(on_known_ranks(2, endless + "--lr 1e-5 --adam-lr 0 --out run")));
  await_file(Path("run") / checkpoint_name);
  kill(std::stoi(read_file("pid1")), SIGTERM);
  const ProgramResult result = job.wait();
  const RunState saved = SavedModel("run").state();
  expect_one_message(result, 1, fmt::format("stopped after step {};", saved.step));

  Trainer alone = Trainer::start(saved.settings, nullptr);
  while (alone.state().step < saved.step) alone.step();
  alone.save("alone");
  expect_same_tensors(Path("run") / checkpoint_name, "alone");
}

TEST_F(OnRanks, OneThatDiesEndsTheJobAndTheRunResumesBitForBit) {
  const std::string run = tiny + "--steps 150 --eval-every 1 --threads 1 --out ";
  succeed(on_ranks(2, run + "whole"));
  Program job(mpirun(on_known_ranks(2, run + "killed")));
  await_file(Path("killed") / checkpoint_name);
  kill(std::stoi(read_file("pid1")), SIGKILL);
  EXPECT_NE(job.wait().status, 0);
  EXPECT_LT(SavedModel("killed").state().step, 150);
  succeed(on_ranks(2, run + "killed --resume"));
  EXPECT_TRUE(test::same_run("whole", "killed"));
}

TEST_F(OnRanks, BadInputOnAnyGetsOneMessageAndLeavesNothing) {
  write_file("other", test::sample_text() + "t");
  const auto second_with = [](const std::string& flags) {
    return on_ranks(1, tiny) + " : " + on_ranks(2, tiny + flags);
  };
  expect_failure(on_ranks(2, tiny + "--stpes 3"), 2, "unexpected argument '--stpes'");
  expect_failure(second_with("--data missing"), 2, "rank 1 on .*: cannot read .*missing");
  expect_failure(second_with("--data other"), 2,
                 "rank 1 on .*: this is not rank 0's run: here the data's fingerprint");
  EXPECT_FALSE(exists(Path("runs")));
}

TEST_F(OnRanks, AFailureMidwayGetsOneMessageAndLeavesTheCheckpoint) {
  expect_failure(on_ranks(2, tiny + "--optimizer adamw --lr 1e30 --out diverged"), 1, "step 2: .* not finite");
  EXPECT_EQ(SavedModel("diverged").state().step, 0);

  // Rank 0 has none of a batch of one, and the fingerprint passes over this id.
  std::string ids = test::counting_ids(4'000'000);
  for (Index stray = 5000; stray < 15'000; ++stray) ids[2 * stray] = 41;
  write_file("ids.bin", ids);
  expect_failure(on_ranks(2, endless + "--data ids.bin --vocabulary 40 --val-tokens 12 --batch 1 --out stray"),
                 2, "rank 1 on .*ids.bin, byte [0-9]+: token [0-9]+ has the id 41");
  EXPECT_EQ(SavedModel("stray").state().step, 0);
}

TEST_F(OnRanks, AFailedWriteEndsThemAll) {
  std::filesystem::copy(GYRE_RUN_V1, "run");
  create_directory(Path("run/checkpoint.safetensors.partial"));
  expect_failure(on_ranks(2, "train --out run --resume"), 1, "cannot write run/checkpoint");
  EXPECT_EQ(SavedModel("run").state().step, 4);
  // The others hear nothing of this one, so rank 0 has to abort them.
  expect_failure(on_known_ranks(2, tiny + ">/dev/full"), 1, "rank 0 on .*: cannot write to standard output");
}

TEST_F(OnRanks, GpusAgreeWithTheCpuOverTheTwinsOfCudaAndNccl) {
  if (std::string_view(GYRE_ON_TWIN).empty()) GTEST_SKIP() << "this build has no NCCL header";
  const std::string run =
      tiny + "--optimizer muonclip --qk-clip 0.001 --clip 0.5 --steps 3 --val-tokens 24 --out ";
  output_of(run + "cpu");
  succeed(fmt::format("-n 2 '{}' {}gpus --device cuda", GYRE_ON_TWIN, run));
  expect_same_to_rounding("gpus", "cpu");
}

TEST_F(Launched, OtherCommandsRefuseToRunAsCopies) {
  for (const char* launcher : {"OMPI_COMM_WORLD_SIZE=4", "PMI_SIZE=4", "PMIX_RANK=0 SLURM_STEP_NUM_TASKS=4"}) {
    const std::string setup = fmt::format("export {}", launcher);
    expect_refusal("demo", "would do the same work 4 times", setup);
    expect_refusal("study run d001", "would do the same work 4 times", setup);
    expect_refusal("study run missing --shard 1/4", "a study is a .toml file", setup);
    if (std::string_view(GYRE_MPIRUN).empty()) expect_refusal(tiny, "built without MPI", setup);
  }
  EXPECT_FALSE(exists(Path("runs")));
  EXPECT_THAT(run_gyre(tiny, "export SLURM_STEP_NUM_TASKS=4").errors,
              HasSubstr("each of srun's 4 tasks trains alone"));
}

TEST(Launch, GivesEachRankOfANodeItsOwnGpu) {
  const auto seen_by_third_rank = [](const char* visible) {
    visible != nullptr ? setenv("CUDA_VISIBLE_DEVICES", visible, 1) : unsetenv("CUDA_VISIBLE_DEVICES");
    Launch{.count = 8, .rank_on_node = 2}.choose_gpu();
    return std::string(std::getenv("CUDA_VISIBLE_DEVICES"));
  };
  EXPECT_EQ(seen_by_third_rank(nullptr), "2");
  EXPECT_EQ(seen_by_third_rank("4,5,6,7"), "6");
  EXPECT_EQ(seen_by_third_rank("3"), "3");
  EXPECT_EQ(seen_by_third_rank("0,1"), "");
}

/// One of three that never hears from the others.
struct Deaf : Ranks {
  explicit Deaf(int own) : own(own) {}
  int rank() const override { return own; }
  int count() const override { return 3; }
  int own;
};

TEST(Peers, EachMatrixIsSteppedByOneOfThemAndTheirLoadsAreEven) {
  std::vector<int> steppers(7), loads(3);
  for (int rank = 0; rank < 3; ++rank) {
    std::vector<Parameter> matrices;
    for (Index i = 0; i < 7; ++i) {
      const Shape shape{8, i == 4 ? 24 : 8};
      matrices.push_back({std::to_string(i), Role::hidden, Tensor::zeros(shape), Random(i).normal(shape),
                          MatrixView::plain(shape)});
    }
    const Deaf peers(rank);
    optim::Optimizer(matrices, optim::routes(optim::defaults("muon")), {.peers = &peers}).step();
    for (Index i = 0; i < 7; ++i) {
      if (matrices[i].value.span()[0] == 0) continue;
      ++steppers[i];
      loads[rank] += matrices[i].value.size(1);
    }
  }
  EXPECT_THAT(steppers, testing::Each(1));
  EXPECT_THAT(loads, testing::Each(24));
}

}  // namespace
}  // namespace gyre::lab
