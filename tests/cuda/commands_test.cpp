// The commands with --device cuda. They run inside the test's process, which may hold the twin.

#include "lab/cli/commands.hpp"

#include "lab/run/folder.hpp"
#include "lab/run/trainer.hpp"
#include "lab/support/values.hpp"
#include "lab/tools/parity.hpp"
#include "tests/cuda/gpu.hpp"
#include "tests/lab/workspace.hpp"

namespace gyre::lab {
namespace {

using testing::HasSubstr;

class CudaCommands : public test::Workspace {
 protected:
  void SetUp() override {
    Workspace::SetUp();
    write_file("text", test::sample_text());
    test::skip_without_gpu();
  }
};

struct Reply {
  int status;
  std::string output, errors;
};

Reply reply_to(const std::string& line) {
  std::vector<std::string> words{"gyre"};
  for (const std::string_view word : split(line, ' ')) words.emplace_back(word);
  std::vector<const char*> pointers(words.size());
  std::ranges::transform(words, pointers.begin(), &std::string::c_str);
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();
  const int status = run_command_line(all_commands(), static_cast<int>(words.size()), pointers.data());
  return {status, testing::internal::GetCapturedStdout(), testing::internal::GetCapturedStderr()};
}

std::string printed_by(const std::string& line) {
  const Reply reply = reply_to(line);
  EXPECT_EQ(reply.status, 0) << line << "\n" << reply.errors;
  return reply.output;
}

Metrics figures_of(const std::string& line) {
  return {parse_json_numbers(printed_by(line + " --json")).value()};
}

void expect_close(const Metrics& actual, const Metrics& expected) {
  EXPECT_FALSE(expected.values.empty());
  for (const auto& [name, value] : expected.values) {
    if (name == "seconds") continue;
    EXPECT_NEAR(actual[name], value, 1e-3 * std::max(1.0, std::abs(value))) << name;
  }
}

const std::string tiny_training =
    "train --data text --layers 1 --heads 2 --width 16 --context 12 --batch 4 --steps 4 --eval-every 2 "
    "--optimizer dervish --dropout 0.1 --precision f32";

void train_on_both() {
  expect_close(figures_of(tiny_training + " --out gpu --device cuda"),
               figures_of(tiny_training + " --out cpu"));
  EXPECT_THAT(read_file("gpu/config.toml"), HasSubstr("device = \"cuda\""));
  const Reply too_large = reply_to(tiny_training + " --device cuda --width 1048576");
  EXPECT_EQ(too_large.status, 2);
  EXPECT_THAT(too_large.errors, HasSubstr("of GPU memory, but this GPU has"));
  const Reply wide_head =
      reply_to(tiny_training + " --device cuda --width 130 --heads 1 --optimizer adamw --out wide");
  EXPECT_THAT(wide_head.errors, HasSubstr("a head has at most 128 elements"));
  EXPECT_FALSE(exists(Path("wide")));
}

void resume_on_both() {
  const SavedModel finished("gpu");
  for (const Path folder : {"resumed", "moved"}) {
    create_directory(folder);
    Trainer trainer = Trainer::start(finished.state().settings, nullptr);
    append_metrics(folder / metrics_name, trainer.evaluate());
    trainer.step();
    trainer.save(folder / checkpoint_name);
    copy_file("gpu/config.toml", folder / config_name);
  }
  const Metrics resumed = figures_of("train --out resumed --resume");
  EXPECT_TRUE(test::same_run("resumed", "gpu"));
  expect_close(figures_of("train --out moved --resume --device cpu"), resumed);
  EXPECT_THAT(read_file("moved/config.toml"), HasSubstr("device = \"cpu\""));
}

void use_each_others_models() {
  for (const std::string command : {"eval @ --data text", "inspect @"}) {
    const auto with = [&](const char* model) {
      return std::string(command).replace(command.find('@'), 1, model);
    };
    expect_close(figures_of(with("cpu") + " --device cuda --precision f32"),
                 figures_of(with("gpu") + " --precision f32"));
  }
  const std::string sample = "sample gpu --prompt the --tokens 12 --precision f32";
  EXPECT_EQ(printed_by(sample + " --device cuda"), printed_by(sample));
}

void orthogonalize_a_file() {
  safetensors::write("in", {{"matrices", Random().normal({2, 9, 20})}});
  printed_by("polar in on-cpu --precision f32");
  printed_by("polar in on-gpu --precision f32 --device cuda");
  EXPECT_LT(
      test::relative_error(test::read_tensors("on-gpu")["matrices"], test::read_tensors("on-cpu")["matrices"]),
      1e-4);
}

void run_benchmarks() {
  const auto first_case = [](const std::string& line) {
    const std::string json = printed_by("bench " + line + " --device cuda --seconds 0 --json");
    const auto start = json.find("[{") + 1;
    Metrics figures{parse_json_numbers(json.substr(start, json.find('}') + 1 - start)).value()};
    EXPECT_GT(figures["ms"], 0) << json;
    return figures;
  };
  first_case("step --layers 1 --heads 1 --width 8 --context 4 --batch 2");
  const Metrics product = first_case("gemm --width 8 --context 5 --batch 1");
  // A figure that is null, as without cuBLAS, reads as NaN.
  const bool has_cublas = product["yardstick_ms"] > 0;
  if (has_cublas) {
    EXPECT_LT(product["difference"], 0.01);
  }
  for (const std::string shape : {"12x20", "20x12", "7x1"}) {
    const Metrics polar = first_case("polar --count 2 --precision f32 --shape " + shape);
    EXPECT_LT(polar["error"], 0.35);
    if (has_cublas) {
      EXPECT_NEAR(polar["yardstick_error"], polar["error"], 1e-4) << shape;
    }
  }
}

// One test, since a process verifies the GPU before it first uses it.
TEST_F(CudaCommands, DoWhatTheyDoOnTheCpu) {
  test::on_one_card([] {
    train_on_both();
    resume_on_both();
    use_each_others_models();
    orthogonalize_a_file();
    run_benchmarks();
  });
}

TEST_F(CudaCommands, AWrongKernelStopsThemBeforeTheyWriteAnything) {
  kernels::Backend broken = kernels::on(Device::cuda);
  broken.adam = [](const kernels::Adam&) {};
  const kernels::UseBackend in_use(broken);
  Reply reply;
  test::on_one_card([&] { reply = reply_to(tiny_training + " --out run --device cuda"); });
  EXPECT_EQ(reply.status, 1);
  EXPECT_THAT(reply.errors,
              HasSubstr("cuda gives wrong results on this machine, so it is not used: adam in f32"));
  EXPECT_FALSE(exists(Path("run")));
}

}  // namespace
}  // namespace gyre::lab
