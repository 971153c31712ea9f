// The corpora of nanoGPT and llm.c.

#include "tests/lab/token_files.hpp"

#include <fstream>

#include "lab/run/train.hpp"
#include "tests/lab/program.hpp"

namespace gyre::lab {
namespace {

using test::counting_ids;
using test::fails_with;
using test::llm_c_header;
using testing::ElementsAre;
using testing::HasSubstr;

using TokenData = test::Workspace;

const std::string on_ids = "train --layers 1 --heads 2 --width 16 --context 12 --batch 4 --steps 4 ";

std::vector<float> ids_at(const Tokens& tokens, Index first, Index count) {
  return tokens.windows(std::vector<Index>{first}, count).values();
}

void overwrite(const Path& path, Index offset, const std::string& bytes) {
  std::fstream(path).seekp(offset).write(bytes.data(), std::ssize(bytes));
}

/// Zeros that take no room on the disk.
void write_sparse(const Path& path, Index tokens) {
  write_file(path, "");
  resize_file(path, 2 * tokens);
}

TEST_F(TokenData, ShardsOfEveryLayoutJoinInTheOrderOfTheirNames) {
  write_file("part_2.bin", llm_c_header(2) + counting_ids(2, 50255, 50257));
  write_file("part_1.bin", counting_ids(3, 7));
  write_file("part_3.bin", llm_c_header(0));
  write_file("part_4.bin", llm_c_header(1, 20240801, 7) + test::bytes_of<std::uint32_t>({128255}));
  const Tokens tokens(TokenFiles(TokenPaths("part_*.bin").training, 128256));
  EXPECT_EQ(tokens.size(), 6);
  EXPECT_THAT(ids_at(tokens, 0, 6), ElementsAre(7, 8, 9, 50255, 50256, 128255));
  EXPECT_THAT(ids_at(tokens.slice(1, 9).slice(1, 2), 0, 2), ElementsAre(9, 50255));
}

TEST_F(TokenData, AFoldersNamesSayWhichFilesAreForValidation) {
  create_directory(Path("set"));
  for (const char* name : {"set/medieval_1.bin", "set/web_val_0.bin", "set/meta.pkl"}) write_file(name, "");
  EXPECT_THAT(TokenPaths("set").training, ElementsAre("set/medieval_1.bin"));
  write_file("set/train.bin", "");
  EXPECT_THAT(TokenPaths("set").training, ElementsAre("set/train.bin"));
  EXPECT_THAT(TokenPaths("set").to_evaluate(), ElementsAre("set/web_val_0.bin"));
}

TEST_F(TokenData, AMalformedFileIsRefusedWithItsNameAndOffset) {
  const std::vector<std::pair<std::string, const char*>> cases = {
      {"", "bad.bin is empty"},
      {counting_ids(500) + "x", "bad.bin, byte 1000: it ends in the middle of a 16-bit id"},
      {llm_c_header(500).substr(0, 100), "bad.bin, byte 100: it ends inside its header"},
      {llm_c_header(500, 20240522) + counting_ids(500),
       "bad.bin, byte 0: its header's magic number is 20240522"},
      {llm_c_header(500, 20240520, 2) + counting_ids(500), "bad.bin, byte 4: its version is 2"},
      {llm_c_header(500) + counting_ids(499), "bad.bin, byte 8: its header counts 500 tokens"},
      {llm_c_header(-1) + counting_ids(500), "bad.bin, byte 8"},
      {llm_c_header(501) + counting_ids(500) + "\xFF\xFF",
       "bad.bin, byte 2024: token 500 has the id 65535, but the model's vocabulary ends at 50256"},
      {counting_ids(12), "too short"}};
  for (const auto& [contents, words] : cases) {
    write_file("bad.bin", contents);
    expect_refusal(on_ids + "--data bad.bin", words);
  }
  write_file("good.bin", counting_ids(500));
  write_file("text", test::sample_text());
  expect_refusal(on_ids + "--data missing.bin", "No such file");
  expect_refusal(on_ids + "--data 'missing*.bin'", "no file matches");
  expect_refusal(on_ids + "--data good.bin --val-data text", "val-data must too");
  expect_refusal(on_ids + "--data text --val-data good.bin", "val-data must be one too");
  expect_refusal(on_ids + "--data good.bin --tokenizer chars", "needs a text");
  expect_refusal(on_ids + "--data text --tokenizer ids", "is no token file");
  expect_refusal(on_ids + "--data text --vocabulary 40", "would have no effect");
  EXPECT_FALSE(exists(Path("runs")));
}

TEST_F(TokenData, AFileThatIsCutShortWhileInUseIsRefused) {
  write_sparse("a.bin", 100'000);
  const Tokens tokens(TokenFiles({"a.bin"}, 40));
  resize_file(Path("a.bin"), 100);
  EXPECT_THAT([&] { ids_at(tokens, 90'000, 4); }, fails_with("a.bin at byte 180000: it was cut short"));
}

TEST_F(TokenData, OffsetsPassTwoToThe32) {
  constexpr Index count = Index{5} << 30, place = (Index{1} << 32) + 5;
  write_sparse("huge.bin", count);
  overwrite("huge.bin", 2 * place, counting_ids(3, 38, 99));
  const Tokens tokens(TokenFiles({"huge.bin"}, 40));
  EXPECT_EQ(tokens.size(), count);
  EXPECT_THAT(ids_at(tokens, place - 1, 3), ElementsAre(0, 38, 39));
  EXPECT_THAT([&] { ids_at(tokens, place, 3); }, fails_with("byte 8589934606: token 4294967303 has the id 40"));

  const ProgramResult run = run_gyre(on_ids + "--data huge.bin --vocabulary 41 --val-tokens 100 --out run");
  EXPECT_EQ(run.status, 0);
  EXPECT_THAT(run.errors, HasSubstr("4,831,838,208 training tokens, 97 validation tokens"));
  EXPECT_EQ(json_of("eval run --data huge.bin --tokens 50")["tokens"], 48);
}

TEST_F(TokenData, TheFingerprintCoversASmallFileWholeAndEveryShardOfALargeCorpus) {
  write_sparse("small.bin", 10'000);
  write_sparse("large.bin", Index{1} << 31);
  const auto fingerprint = [](const std::vector<Path>& paths) { return TokenFiles(paths, 40).fingerprint(); };
  const auto notices = [&](const std::vector<Path>& paths, const Path& edited, Index token) {
    const std::string before = fingerprint(paths);
    overwrite(edited, 2 * token, "\1");
    return fingerprint(paths) != before;
  };
  for (const Index token : {0, 4096, 7100, 9999}) EXPECT_TRUE(notices({"small.bin"}, "small.bin", token));
  EXPECT_TRUE(notices({"large.bin", "small.bin"}, "small.bin", 9000));
  EXPECT_TRUE(notices({"large.bin"}, "large.bin", (Index{1} << 31) - 1));
  const std::string before = fingerprint({"large.bin"});
  write_sparse("longer.bin", (Index{1} << 31) + 1);
  write_sparse("large.bin", Index{1} << 31);
  EXPECT_NE(fingerprint({"large.bin"}), before);
  EXPECT_NE(fingerprint({"large.bin"}), fingerprint({"longer.bin"}));
}

TEST_F(TokenData, ARunLearnsFromShardsAndResumesOnlyOnTheSameOnes) {
  create_directory(Path("set"));
  write_file("set/a_train_1.bin", llm_c_header(300) + counting_ids(300));
  write_file("set/a_train_2.bin", llm_c_header(300) + counting_ids(300, 300));
  write_file("set/a_val_0.bin", llm_c_header(100) + counting_ids(100, 3));
  const Metrics run = json_of(on_ids + "--data set --vocabulary 40 --steps 60 --adam-lr 0.03 --out run");
  EXPECT_LT(run["val_nll"], 0.5);
  EXPECT_EQ(json_of("eval run --data set")["nll"], run["val_nll"]);
  EXPECT_EQ(json_of("train --init run --data set --steps 0")["val_nll"], run["val_nll"]);
  expect_refusal("sample run", "has no text");
  write_file("past.bin", counting_ids(100, 0, 41));
  expect_refusal("eval run --data past.bin", "past.bin, byte 80: token 40 has the id 40");

  std::filesystem::rename("set", "moved");
  output_of("train --out run --resume --data moved");
  overwrite("moved/a_train_2.bin", 1100, "\1");
  expect_refusal("train --out run --resume --data moved", "is not the saved run's");
}

TEST_F(TokenData, NanoGptsCharacterFilesGiveTheRunThatTheirTextDoes) {
  const std::string text = test::sample_text();
  const std::string alphabet = Vocabulary(Tokenizer::chars, {text}).characters();
  std::vector<std::uint16_t> ids;
  for (const char character : text) ids.push_back(alphabet.find(character));
  write_file("text.bin", text);
  write_file("train.bin", test::bytes_of(ids).substr(0, ids.size() * 9 / 10 * 2));
  write_file("val.bin", test::bytes_of(ids).substr(ids.size() * 9 / 10 * 2));
  const double nll = json_of(on_ids + "--data text.bin --out run")["val_nll"];
  EXPECT_EQ(json_of("eval run --data val.bin")["nll"], nll);
  const std::string on_files = on_ids + "--data train.bin --val-data val.bin ";
  EXPECT_EQ(json_of(fmt::format("{}--vocabulary {}", on_files, alphabet.size()))["val_nll"], nll);

  write_file("meta.pkl", "");
  EXPECT_THAT(run_gyre(on_files + "--steps 0").errors, HasSubstr("50257 symbols\nmeta.pkl is not read"));
}

}  // namespace
}  // namespace gyre::lab
