// The lab on every kind of model: images and their files, the transformer's variants, and geometry.

#include <numeric>

#include "lab/run/train.hpp"
#include "lab/run/trainer.hpp"
#include "tests/lab/image_files.hpp"
#include "tests/lab/program.hpp"

namespace gyre::lab {
namespace {

using namespace std::string_literals;
using test::fails_with;
using test::idx_file;
using test::same_run;
using testing::ContainsRegex;
using testing::ElementsAre;
using testing::HasSubstr;

const std::string small_mlp = "train --model mlp --data set --width 16 --batch 8 --steps 40 ";
const std::string small_transformer =
    "train --data text --layers 1 --heads 2 --width 16 --context 12 --batch 4 --steps 6 ";

class Models : public test::Workspace {
 protected:
  void SetUp() override {
    Workspace::SetUp();
    write_file("text", test::sample_text());
    create_directory(Path("set"));
    test::write_idx_pair("set/train", 60);
    test::write_idx_pair("set/t10k", 300);
  }
};

void gzip(const std::string& path) { ASSERT_EQ(Program({"gzip", path}).wait().status, 0); }

std::string cifar_record(char label) {
  return label + std::string(3071, static_cast<char>(20 * label)) + '\xff';
}

TEST_F(Models, IdxFilesReadAlikeGzippedOrNot) {
  write_file("a-images-idx3-ubyte", idx_file({2, 1, 3}, "\1\2\3\4\5\xff"));
  write_file("a-labels-idx1-ubyte", idx_file({2}, "\7\0"s));
  const auto expect_contents = [](const char* source) {
    const Images images = read_images(source, ImagePart::training);
    EXPECT_EQ(images.features, 3);
    EXPECT_THAT(images.pixels, ElementsAre(1, 2, 3, 4, 5, 255));
    EXPECT_THAT(images.labels, ElementsAre(7, 0));
  };
  expect_contents("a-images-idx3-ubyte");
  gzip("a-labels-idx1-ubyte");
  expect_contents("a-images-idx3-ubyte");
  gzip("a-images-idx3-ubyte");
  expect_contents("a-images-idx3-ubyte.gz");
}

TEST_F(Models, CifarBatchesAreJoinedInOrder) {
  create_directories(Path("data/cifar-10-batches-bin"));
  write_file("data/cifar-10-batches-bin/data_batch_2.bin", cifar_record(9));
  write_file("data/cifar-10-batches-bin/data_batch_1.bin", cifar_record(3) + cifar_record(0));
  write_file("data/cifar-10-batches-bin/test_batch.bin", cifar_record(5));
  gzip("data/cifar-10-batches-bin/data_batch_2.bin");
  const ImageSet set({.source = "data"});
  EXPECT_THAT(set.training().labels, ElementsAre(3, 0, 9));
  EXPECT_THAT(set.validation().labels, ElementsAre(5));
  ASSERT_EQ(set.training().pixels.size(), 3 * 3072);
  EXPECT_THAT(std::span(set.training().pixels).subspan(2 * 3072 - 2, 3), ElementsAre(0, 255, 180));
  EXPECT_EQ(json_of("train --model mlp --data data --width 4 --steps 1")["parameters"],
            3073 * 4 + 20 + 5 + 8 + 20 + 50);
}

TEST_F(Models, MalformedImageFilesAreRefusedWithTheCause) {
  const auto expect_fault = [](const char* source, const char* words) {
    EXPECT_THAT([&] { read_images(source, ImagePart::training); }, fails_with(words));
  };
  const std::string good = idx_file({2, 3}, "abcdef");
  for (const auto& [contents, words] : std::map<std::string, const char*>{
           {"", "images is empty"},
           {"text, not images", "images is no IDX file"},
           {"\0\0\x0d\2"s, "IDX type 0x0d"},
           {good.substr(0, 9), "ends inside its header"},
           {good + "g", "holds 7 bytes of data, but its header promises 6"},
           {idx_file({0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF}, "a"), "its header promises 7.9"},
           {idx_file({0, 3}, ""), "images is empty"},
           {idx_file({2}, "ab"), "holds labels, not images"},
           {good, "there is no labels, gzipped or not"}}) {
    write_file("images", contents);
    expect_fault("images", words);
  }
  write_file("images", good);
  write_file("labels", idx_file({3}, "abc"));
  expect_fault("images", "labels has 3 labels for the 2 images");
  write_file("labels", good);
  expect_fault("images", "labels holds no labels");

  gzip("images");
  std::string zipped = read_file("images.gz");
  write_file("images.gz", zipped.substr(0, zipped.size() - 1));
  expect_fault("images.gz", "cannot read images.gz: unexpected end of file");
  zipped[zipped.size() - 6] ^= 1;
  write_file("images.gz", zipped);
  expect_fault("images.gz", "cannot read images.gz: incorrect data check");

  write_file("a.bin", cifar_record(1) + "x");
  expect_fault("a.bin", "3074 bytes are not whole records of 3073");
  write_file("a.bin", cifar_record(1) + cifar_record(10));
  expect_fault("a.bin", "image 1 has the label 10");
  expect_fault("absent", "absent");
  expect_fault(".", "holds no train-images-idx3-ubyte or data_batch_1.bin");
  test::write_idx_pair("set/other-train", 3);
  expect_fault("set", "more than one set of images");
}

TEST_F(Models, EachEpochIsAShuffleOfAllTheImagesStandardised) {
  const ImageSet set({.source = "set"});
  std::vector<Index> all(60);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<Index> first = set.draw(7, 1, 60), second = set.draw(7, 2, 60);
  EXPECT_TRUE(std::ranges::is_permutation(first, all) && std::ranges::is_permutation(second, all));
  EXPECT_NE(first, second);
  EXPECT_NE(first, set.draw(8, 1, 60));
  EXPECT_THAT(set.draw(7, 9, 7),
              ElementsAre(first[56], first[57], first[58], first[59], second[0], second[1], second[2]));

  const Var inputs(set.fit_format().batch(set.training(), all).inputs);
  EXPECT_NEAR(mean(inputs).value().item(), 0, 1e-5);
  EXPECT_NEAR(mean(inputs * inputs).value().item(), 1, 1e-5);
  EXPECT_EQ(ImageSet({.source = "set/train-images-idx3-ubyte"}).validation().size(), 6);
}

TEST_F(Models, TheClassifierLearnsAndEveryCommandTakesIt) {
  const Metrics last = json_of(small_mlp + "--out run --precision f32");
  EXPECT_GT(last["val_accuracy"], 0.95);
  EXPECT_LT(read_metrics("run/metrics.jsonl").front()["val_accuracy"], 0.7);
  const Metrics scored = json_of("eval run --data set --precision f32");
  EXPECT_EQ(scored["nll"], last["val_nll"]);
  EXPECT_EQ(scored["accuracy"], last["val_accuracy"]);
  EXPECT_EQ(scored["tokens"], 300);
  EXPECT_THAT(output_of("inspect run"), ContainsRegex("layers.2.weight +4x16"));
  EXPECT_THAT(read_file("run/report.html"), HasSubstr("<th>Accuracy</th>"));
  output_of("train --config run/config.toml --out again --threads 3");
  EXPECT_TRUE(same_run("run", "again"));
  EXPECT_EQ(json_of("train --init run --data set --steps 0 --precision f32")["val_nll"], last["val_nll"]);

  expect_refusal("sample run", "holds a classifier of images");
  expect_refusal("eval run --data text", "text is no IDX file");
  write_file("a.bin", cifar_record(1));
  expect_refusal("eval run --data a.bin", "3072 values each, but the model takes 12");
  write_file("set/t10k-labels-idx1-ubyte", idx_file({300}, std::string(300, 3)));
  expect_refusal("eval run --data set", "has the label 3");
  expect_refusal("train --out run --resume", "is not the saved run's");
}

TEST_F(Models, EveryKindResumesExactlyAndStartsFromItsBareWeights) {
  const Given text{{"data", "text"}, {"layers", "1"}, {"heads", "2"}, {"context", "12"}};
  int number = 0;
  for (Given given : std::vector<Given>{
           {{"model", "mlp"}, {"data", "set"}, {"bottleneck", "5"}},
           {{"attention", "mla"}, {"kv-rank", "3"}, {"optimizer", "muonclip"}, {"qk-clip", "0.001"}},
           {{"qk-norm", "true"}, {"experts", "4"}, {"optimizer", "dervish"}},
           {{"tie-head", "true"}}}) {
    if (!given.contains("model")) given.insert(text.begin(), text.end());
    const std::string whole = fmt::format("whole{}", ++number), cut = fmt::format("cut{}", number);
    given.insert({{"width", "16"}, {"batch", "8"}, {"steps", "20"}, {"eval-every", "20"}, {"out", whole}});
    const RunResult run = train(given);

    // 13 steps of 8 end inside the images' second epoch.
    std::filesystem::copy(whole, cut);
    Trainer trainer = Trainer::start(run.settings, nullptr);
    trainer.step(13);
    trainer.save(Path(cut) / "checkpoint.safetensors");
    train({{"out", cut}, {"resume", "true"}});
    EXPECT_TRUE(same_run(whole, cut)) << number;

    safetensors::write("bare", test::read_tensors(Path(whole) / "checkpoint.safetensors"), {});
    Given again{{"init", "bare"}, {"data", given["data"]}, {"steps", "0"}, {"out", whole + "bare"}};
    for (const char* name : {"heads", "context", "tie-head"}) {
      if (given.contains(name)) again[name] = given[name];
    }
    EXPECT_EQ(train(again).history[0]["val_nll"], run.history.back()["val_nll"]) << number;
  }
}

TEST_F(Models, VariantsReportTheirOwnFigures) {
  const Metrics normed = json_of(small_transformer + "--qk-norm --experts 4 --steps 0 --out normed");
  EXPECT_NEAR(normed["attn_logit_bound"], std::sqrt(8), 1e-6);
  EXPECT_GT(normed["expert_load_max"], 1);
  EXPECT_LT(normed["expert_load_min"], 1);
  EXPECT_THAT(output_of("inspect normed"),
              ContainsRegex("mlp.up.weight expert 3 +64x16(.|\n)*block 0 +2.83 +2.83"));
  output_of(small_transformer + "--attention mla --tie-head --out latent");
  EXPECT_THAT(output_of("inspect latent"), ContainsRegex("attn.q_rotary.weight head 1 +4x8"));
  EXPECT_EQ(output_of("sample latent --prompt the --tokens 30").size(), 34);
}

TEST_F(Models, CombinationsThatMakeNoSenseAreRefused) {
  expect_refusal(small_transformer + "--qk-norm --optimizer muonclip", "qk-norm would undo");
  expect_refusal(small_transformer + "--tie-head --optimizer dervish --frame-head", "a head of its own");
  expect_refusal(small_transformer + "--kv-rank 4", "needs --attention mla");
  expect_refusal(small_transformer + "--balance 0", "needs --experts above 1");
  expect_refusal(small_transformer + "--bottleneck 4", "needs --model mlp");
  expect_refusal(small_transformer + "--data fashion-mnist", "need --model mlp");
  expect_refusal(small_mlp + "--optimizer muonclip", "has no attention");
  expect_refusal(small_mlp + "--heads 2", "needs --model transformer");
  expect_refusal(small_mlp + "--data copy", "copy is a text");
  expect_refusal(small_mlp + "--data gcide", "gcide is a text");
  expect_refusal(small_mlp + "--layers 2", "layers must be from 3");
  expect_refusal(small_mlp + "--bottleneck 17", "at most the width of 16");
  expect_refusal(small_mlp + "--width 2000000", "of memory");
  EXPECT_FALSE(exists(Path("runs")));
}

TEST_F(Models, TheDictionaryIsUnzippedAndReadAsLatin1) {
  write_file("gcide.dict", "Caf\xe9, n. A place that serves coffee.\n");
  const ProgramResult run = run_gyre("train --data gcide --context 2 --layers 1 --width 8 --steps 1 --out run",
                                     "gzip -S .dz gcide.dict && export GYRE_DATA=.");
  EXPECT_THAT(run.errors, HasSubstr("33 training tokens, 4 validation tokens"));
  EXPECT_THAT(SavedModel("run").vocabulary().characters(), HasSubstr("é"));
}

TEST_F(Models, FashionMnistIsLearnt) {
  if (!exists(Path("/usr/share/datasets/fashion-mnist")))
    GTEST_SKIP() << "needs the package dataset-fashion-mnist";
  const ProgramResult run =
      run_gyre("train --model mlp --data fashion-mnist --width 64 --batch 128 --steps 100 --out run");
  EXPECT_THAT(run.errors,
              HasSubstr("60,000 training images, 10,000 validation images, 784 values each, 10 classes"));
  EXPECT_NEAR(SavedModel("run").state().images.mean / 255, 0.286, 1e-3);
  EXPECT_GT(read_metrics("run/metrics.jsonl").back()["val_accuracy"], 0.78);
}

TEST_F(Models, GeometryReproducesTheAlphaFold3Table) {
  // In and out, then Keller's and Moonshot's error.
  const std::vector<std::array<const char*, 4>> rows{
      {"768", "128", "+144.9", "+144.9"}, {"384", "768", "0", "-29.3"},     {"128", "768", "0", "-59.2"},
      {"128", "3", "+553.2", "+166.7"},   {"256", "128", "+41.4", "-18.4"}, {"1536", "768", "+41.4", "+100.0"},
      {"384", "128", "+73.2", "+22.5"},   {"128", "16", "+182.8", "+15.5"}, {"128", "8", "+300.0", "+63.3"},
      {"449", "64", "+164.9", "+102.5"},  {"64", "128", "0", "-71.1"}};
  std::string arguments = "geometry", expected;
  for (const auto& [in, out, keller, moonshot] : rows) {
    arguments += fmt::format(" --shape {}:{}", in, out);
    expected += fmt::format("{0}:{1}{0}{1}0%{2}%{3}%\n", in, out, keller, moonshot);
  }
  std::string table = output_of(arguments);
  EXPECT_THAT(table, HasSubstr("reference width 768"));
  std::erase(table, ' ');
  EXPECT_THAT(table, testing::EndsWith(expected));
}

TEST_F(Models, InspectCertifiesABoundFromTheWeights) {
  const std::string train = "train --data text --layers 1 --width 16 --heads 2 --context 8 --batch 2 --lr 0.3 ";
  output_of(train + "--steps 20 --optimizer tether --logit-bound 3 --out tied");
  for (const Metrics& line : read_metrics("tied/metrics.jsonl")) EXPECT_LE(line["attn_logit_bound"], 3);
  EXPECT_THAT(output_of("inspect tied"), HasSubstr("\ncertified: no input takes an attention logit past 3\n"));
  EXPECT_THAT(output_of("inspect tied --json"), HasSubstr(R"("logit_bound": 3, "certified": true)"));
  EXPECT_EQ(run_gyre("inspect tied --logit-bound 1").status, 1);
  expect_refusal("inspect tied --logit-bound 0", "must be above 0");

  output_of(train + "--steps 20 --optimizer muon --out free");
  EXPECT_THAT(output_of("inspect free"), testing::Not(HasSubstr("certified")));
  const ProgramResult failed = run_gyre("inspect free --logit-bound 3 --json");
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.output, HasSubstr(R"("certified": false)"));

  const std::string tethered = train + "--steps 0 --optimizer anvil --logit-bound 3 ";
  output_of(tethered + "--init tied --out again");
  expect_refusal(tethered + "--init free", "allow that with --project");
  output_of(tethered + "--init free --project --out projected");
  EXPECT_THAT(output_of("inspect projected"), HasSubstr("\ncertified"));
  expect_refusal(train + "--optimizer tether --logit-bound 0.01", "logit-bound must be above");
  expect_refusal(train + "--optimizer sso --logit-bound 3", "logit-bound would have no effect");
}

TEST_F(Models, GeometryShowsTheErrorOnLatentAttentionsDownProjections) {
  output_of("train --data text --layers 1 --context 8 --steps 0 --attention mla --out run");
  const std::string table = output_of("geometry run");
  EXPECT_THAT(table, HasSubstr("reference width 128"));
  EXPECT_THAT(table, ContainsRegex("kv_down.weight +128 +32 +0% +.100.0% +.100.0%"));
  EXPECT_THAT(table, ContainsRegex("q_down.weight +128 +64 +0% +.41.4% +.41.4%"));
  EXPECT_THAT(table, ContainsRegex("attn.out.weight +128 +128 +0% +0% +0%"));
  EXPECT_THAT(output_of("geometry --shape 128:32 --reference-width 512 --json"),
              HasSubstr(R"("keller_error_percent": 100, "moonshot_error_percent": 0})"));
  expect_refusal("geometry", "give a MODEL, or --shape");
  expect_refusal("geometry --shape 128x32", "shape must be IN:OUT");
  expect_refusal("geometry --shape 0:32", "IN must be");
}

}  // namespace
}  // namespace gyre::lab
