// Reading what comes from outside: safetensors files, texts, downloads and settings.

#include <set>

#include "lab/data/dataset.hpp"
#include "lab/data/download.hpp"
#include "lab/run/config_file.hpp"
#include "tests/lab/workspace.hpp"

namespace gyre::lab {
namespace {

using namespace std::string_literals;
using test::fails_with;
using testing::ElementsAre;

using Files = test::Workspace;
using Text = test::Workspace;
using Data = test::Workspace;
using Download = test::Workspace;
using Settings = test::Workspace;

void write_raw(const std::string& header, const std::string& data) {
  const std::uint64_t length = header.size();
  write_file("raw", std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data);
}

std::string decoded(const Vocabulary& vocabulary, const Tensor& ids) {
  std::string text;
  for (const std::int32_t id : ids.span<std::int32_t>()) text += vocabulary.decode(id);
  return text;
}

std::string round_trip(const Vocabulary& vocabulary, const std::string& text) {
  const Tokens tokens = vocabulary.encode(text, "text");
  return decoded(vocabulary, tokens.windows(std::vector<Index>{0}, tokens.size()));
}

TEST_F(Files, SafetensorsKeepTensorsAndMetadata) {
  const Tensor matrix = Random(1).normal({3, 5}), narrow = Tensor::of({2}, {1.5F, -2}, DType::bf16);
  safetensors::write("file", {{"matrix", matrix}, {"narrow", narrow}, {"none", Tensor::zeros({0, 4})}},
                     {{"note", "a \"b\"\n\0é"s}});
  auto tensors = test::read_tensors("file");
  EXPECT_TRUE(test::same_bits(tensors["matrix"], matrix));
  EXPECT_THAT(tensors["narrow"].values(), ElementsAre(1.5, -2));
  EXPECT_EQ(tensors["none"].shape(), Shape({0, 4}));
  EXPECT_EQ(safetensors::Reader("file").metadata().at("note"), "a \"b\"\n\0é"s);
}

TEST_F(Files, HalfPrecisionRoundsToNearestEvenAndReadsBack) {
  const Tensor values =
      Tensor::of({8}, {1, -65504, 65520, 0x1p-24F, 0x1p-25F, 1 + 0x1p-11F, 1 + 0x3p-11F, 2 - 0x1p-12F});
  const std::vector<std::byte> bytes = safetensors::encode(values, "F16");
  const std::string stored(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  EXPECT_EQ(stored, "\x00\x3C\xFF\xFB\x00\x7C\x01\x00\x00\x00\x00\x3C\x02\x3C\x00\x40"s);
  write_raw(R"({"x":{"dtype":"F16","shape":[8],"data_offsets":[0,16]}})", stored);
  EXPECT_THAT(test::read_tensors("raw")["x"].values(),
              ElementsAre(1, -65504, INFINITY, 0x1p-24, 0, 1, 1 + 0x1p-9, 2));
}

TEST_F(Files, AFileCutAnywhereIsRefused) {
  safetensors::write("whole", {{"x", Tensor::full({2, 2}, 1)}});
  const std::string bytes = read_file("whole");
  for (std::size_t length = 0; length < bytes.size(); ++length) {
    File("cut", File::Mode::overwrite).write(bytes.substr(0, length));
    EXPECT_THAT([] { safetensors::Reader("cut").entries(); },
                fails_with("cut is not a valid safetensors file"));
  }
}

TEST_F(Files, HeadersThatDoNotDescribeTheBytesAreRefused) {
  const auto entry = [](const char* name, const char* dtype, const char* shape, const char* offsets) {
    return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape,
                       offsets);
  };
  const std::vector<std::pair<std::string, const char*>> cases = {
      {entry("a", "F32", "2", "0,8") + "," + entry("b", "F32", "1", "4,8"), "b overlaps"},
      {entry("a", "F32", "1", "4,8"), "a follows a gap"},
      {entry("a", "F32", "1", "0,4"), "4 bytes follow"},
      {entry("a", "F32", "3", "0,8"), "do not span"},
      {entry("a", "F32", "2", "8,0"), "do not span"},
      {entry("a", "F32", "4294967296,4294967296", "0,0"), "too many elements"},
      {entry("a", "F32", "-2", "0,8"), "not a list of sizes"},
      {entry("a", "F32", "2", "18446744073709551608,0"), "not a list of sizes"},
      {entry("a", "F33", "2", "0,8"), "unknown dtype F33"},
      {R"("a":3)", "a has no dtype"},
      {R"("__metadata__":{"step":3})", "metadata is not text"},
      {"oops", "not a JSON object"}};
  for (const auto& [header, fault] : cases) {
    write_raw("{" + header + "}", "12345678");
    EXPECT_THAT([] { safetensors::Reader("raw").entries(); }, fails_with(fault)) << header;
  }
}

TEST_F(Files, ASaveThatFailsHalfwayLeavesTheEarlierFile) {
  const Tensor earlier = Tensor::full({4}, 1), later = Tensor::full({4}, 2);
  safetensors::write("file", {{"a", earlier}});
  const auto fail_at_b = [&](const safetensors::Entry& entry) {
    if (entry.name == "b") throw Error("the disk is full");
    return later.bytes();
  };
  EXPECT_THROW(safetensors::write("file", {{"a", "F32", {4}}, {"b", "F32", {4}}}, {}, fail_at_b), Error);
  EXPECT_TRUE(test::same_bits(test::read_tensors("file")["a"], earlier));
  EXPECT_FALSE(exists(Path("file.partial")));
}

TEST_F(Text, EveryWayToSaveATextReadsTheSame) {
  for (const std::string& bytes : {"é\n😀"s, "\xEF\xBB\xBFé\r\n😀"s, "\xFF\xFE\xE9\0\r\0\n\0\x3D\xD8\0\xDE"s,
                                   "\xFE\xFF\0\xE9\0\n\xD8\x3D\xDE\0"s}) {
    EXPECT_EQ(decode(bytes, default_encoding, "text"), "é\n😀");
  }
  EXPECT_EQ(decode("it\x92s", "windows-1252", "text"), "it’s");
  EXPECT_THAT([] { decode("a", "klingon", "text"); }, fails_with("unknown encoding 'klingon'"));
}

TEST_F(Text, BytesThatAreNotUtf8AreRefusedWithTheirOffsetOrKeptAsBytes) {
  const std::string bytes = "a\0😀\r\n\x92z"s;
  write_file("text", bytes);
  EXPECT_THAT([] { read_source("text", {}); }, fails_with("text is not valid utf-8 at byte offset 8 (0x92)"));
  EXPECT_THAT([] { decode("ab\xF0\x9F", default_encoding, "text"); }, fails_with("offset 2"));
  EXPECT_EQ(round_trip(Vocabulary(Tokenizer::bytes, {}), read_source("text", {.tokenizer = Tokenizer::bytes})),
            bytes);
}

TEST_F(Text, TheBasicAlphabetFiltersBeforeItShortensRuns) {
  EXPECT_EQ(to_basic_alphabet("It’s  3 “Café”?\n\n&\n\nNO-\t"), "it's 'caf'?\n\nno-");
}

TEST_F(Text, IdsFollowCodePointOrderAtAnyVocabularySize) {
  const Vocabulary small(Tokenizer::chars, {"b😀a", "é\0a"s});
  EXPECT_EQ(small.characters(), "\0abé😀"s);
  EXPECT_THAT([&] { small.encode("abñ", "the prompt"); }, fails_with("the prompt holds 'ñ' (U+00F1)"));
  for (const char32_t symbols : {256, 257, 65536, 65537}) {
    std::string text;
    for (char32_t i = symbols; i > 0; --i) append_character(text, 0x10000 + i);
    const Vocabulary vocabulary(Tokenizer::chars, {text});
    EXPECT_EQ(vocabulary.size(), symbols);
    EXPECT_TRUE(round_trip(vocabulary, text) == text) << vocabulary.size();
  }
}

struct Loaded {
  Loaded(const DataSettings& settings, Index context)
      : corpus(settings),
        vocabulary(settings.tokenizer, {corpus.text, corpus.validation_text}),
        data(corpus, vocabulary, settings, context) {}

  Corpus corpus;
  Vocabulary vocabulary;
  Dataset data;
};

TEST_F(Data, BatchesReachEveryTrainingWindowAndNoValidationToken) {
  write_file("text", "abcdefghijklmnopqrstuvwxyzABCDE");
  const Loaded loaded({"text"}, 3);
  EXPECT_EQ(loaded.data.validation().tokens.size(), 4);
  const Batch batch = loaded.data.batch(7, 1, 500);
  std::set<std::string> windows;
  for (Index i = 0; i < 500; ++i) {
    const std::string window =
        decoded(loaded.vocabulary, batch.inputs[i])[0] + decoded(loaded.vocabulary, batch.targets[i]);
    EXPECT_THAT("abcdefghijklmnopqrstuvwxyzA", testing::HasSubstr(window));
    windows.insert(window);
  }
  EXPECT_EQ(windows.size(), 24);
  EXPECT_TRUE(test::same_bits(batch.inputs, loaded.data.batch(7, 1, 500).inputs));
  EXPECT_FALSE(test::same_bits(batch.inputs, loaded.data.batch(7, 2, 500).inputs));
  EXPECT_FALSE(test::same_bits(batch.inputs, loaded.data.batch(8, 1, 500).inputs));
}

TEST_F(Data, OneTokenMoreThanTheContextIsOneWindow) {
  write_file("train", "abcde");
  write_file("val", "vwxyz12");
  const Loaded loaded({"train", "val"}, 4);
  EXPECT_EQ(loaded.vocabulary.size(), 12);
  EXPECT_EQ(decoded(loaded.vocabulary, loaded.data.batch(7, 1, 2).targets), "bcdebcde");
  EXPECT_THAT([] { return Loaded({"train", "val"}, 5); }, fails_with("train is too short"));
}

TEST_F(Data, TheCopyTaskAnswersWithItsKeyAndOnlyTheCyclingFormGivesItAway) {
  for (const CopyKeys keys : {CopyKeys::random, CopyKeys::cycling}) {
    const std::string text = CopyTask{.keys = keys}.text();
    EXPECT_NEAR(text.size() / 512.0, 76, 2);
    const std::vector<Index> answers = find_answers(text);
    ASSERT_EQ(answers.size(), 512);
    std::set<std::pair<char, char>> keys_and_distractors;
    for (const Index answer : answers) {
      EXPECT_EQ(text[answer], text[text.rfind("key=", answer) + 4]);
      keys_and_distractors.emplace(text[answer], text[text.rfind("not=", answer) + 4]);
    }
    EXPECT_EQ(keys_and_distractors.size(), keys == CopyKeys::random ? 64 : 8);
    EXPECT_EQ(find_answers(text.substr(12)).size(), 511);
  }
}

TEST_F(Data, TheWeightedCopyTaskWeighsAnswersAndNothingElse) {
  const Loaded loaded({.source = "copy", .copy = {.answer_weight = 50}}, CopyTask::context);
  const Batch batch = loaded.data.batch(7, 1, 16);
  for (Index i = 0; i < 16; ++i) {
    const std::string inputs = decoded(loaded.vocabulary, batch.inputs[i]);
    for (std::size_t seen = 7; seen <= inputs.size(); ++seen) {
      EXPECT_EQ(batch.weights[i].span()[seen - 1], inputs.substr(0, seen).ends_with("answer=") ? 50 : 1);
    }
  }
}

TEST_F(Download, HappensOnceAndIsCheckedEveryTime) {
  write_file("published", "abc");
  const PublishedFile file{"corpus", "file://" + absolute(Path("published")).string(),
                           "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"};
  EXPECT_EQ(fetch(file, "cache"), "abc");
  remove(Path("published"));
  EXPECT_EQ(fetch(file, "cache"), "abc");
  write_file("cache/corpus", "abd");
  EXPECT_THAT([&] { fetch(file, "cache"); }, fails_with("does not have the SHA-256"));

  EXPECT_THAT([&] { fetch(file, "other"); }, fails_with<Error>("cannot download"));
  write_file("published", "abd");
  EXPECT_THAT([&] { fetch(file, "other"); }, fails_with<Error>("does not have the SHA-256"));
  EXPECT_FALSE(exists(Path("other/corpus")));
}

TEST_F(Settings, EachOptimizerBringsItsOwnDefaults) {
  const auto saved_momentum = [](const Given& given) {
    const RunSettings settings = resolve(merged({{"data", "copy"}, {"optimizer", "tether"}}, given));
    return resolve(parse_config(format_config(settings), "config")).optimizer.momentum;
  };
  EXPECT_EQ(saved_momentum({}), std::nullopt);
  EXPECT_EQ(saved_momentum({{"momentum", "0.95"}}), 0.95);
  EXPECT_EQ(resolve({{"data", "copy"}}).optimizer.optimizer, "tether");
  for (const Given& other : std::vector<Given>{
           {{"init", "run"}}, {{"model", "mlp"}}, {{"spectral-bound", "hard"}}, {{"qk-clip", "20"}}})
    EXPECT_EQ(resolve(merged({{"data", "file"}}, other)).optimizer.optimizer, "muon") << other.begin()->first;
  EXPECT_EQ(resolve({{"data", "copy"}}).model.context, 96);
  EXPECT_EQ(resolve({{"data", "text"}}).model.context, 128);
  EXPECT_EQ(resolve({{"data", "copy"}, {"optimizer", "dervish"}}).optimizer.lr, 0.0125);
  EXPECT_EQ(resolve({{"data", "copy"}, {"optimizer", "dervish"}, {"lr", "0.5"}}).optimizer.lr, 0.5);
}

TEST_F(Settings, TheRecordedConfigurationResolvesToItself) {
  const Given given = {{"data", "/a \"b\"\\é"},  {"optimizer", "dervish"}, {"cap", "inf"},
                       {"lr", "1e-07"},          {"betas", "0.8,0.99"},    {"nesterov", "false"},
                       {"mona-beta", "0.9"},     {"mona-alpha", "-2.5"},   {"dropout", "0.1"},
                       {"positions", "learned"}, {"precision", "bf16"}};
  const std::string toml = format_config(resolve(given));
  EXPECT_THAT(parse_config(toml, "config"), testing::IsSupersetOf(given));
  EXPECT_EQ(format_config(resolve(parse_config(toml, "config"))), toml);
}

TEST(Config, AKeyOfManyPartsIsRefusedWithoutACrash) {
  const auto parse_key_of = [](int dots) {
    std::string key = "a";
    for (int i = 0; i < dots; ++i) key += ".a";
    return [=] { parse_config("\n" + key + " = 1", "config"); };
  };
  EXPECT_THROW(parse_key_of(5000)(), InputError);
  EXPECT_THAT(parse_key_of(200'000), fails_with("line 2: a line may have at most 5000 dots"));
}

TEST_F(Settings, AFileReadsTheSameHoweverItWasSaved) {
  const std::string toml = "data = 'copy'\r\neval_every = 5\r\nbetas = [0.5, 0.75]\r\n";
  std::string utf16 = "\xFF\xFE";
  for (const char letter : toml) utf16 += {letter, '\0'};
  for (const std::string& bytes : {toml, "\xEF\xBB\xBF" + toml, utf16}) {
    write_file("config", bytes);
    EXPECT_EQ(read_config("config"), (Given{{"data", "copy"}, {"eval-every", "5"}, {"betas", "0.5,0.75"}}));
  }
  EXPECT_THAT([] { parse_config("lr = 1\nstpes = 2", "config"); },
              fails_with("config, line 2: unknown key 'stpes'"));
  EXPECT_THAT([] { parse_config("\nlr = = 1", "config"); }, fails_with("config, line 2"));
  EXPECT_THAT([] { parse_config("[model]\nwidth = 8", "config"); }, fails_with("unknown table 'model'"));
  EXPECT_THAT([] { parse_config("ns-steps = 1\nns_steps = 2", "config"); }, fails_with("given twice"));
}

TEST_F(Settings, FlagsWinAndMayLeaveAFilesKeysNoEffect) {
  const Given file = {{"data", "copy"}, {"optimizer", "dervish"}, {"cap", "2"}, {"steps", "5"}};
  const RunSettings settings = resolve(overlay(file, {{"optimizer", "muon"}, {"steps", "6"}}));
  EXPECT_EQ(settings.schedule.steps, 6);
  EXPECT_EQ(settings.optimizer.optimizer, "muon");
  EXPECT_THAT([&] { resolve(overlay(file, {{"optimizer", "muon"}, {"cap", "2"}})); },
              fails_with("cap would have no effect"));
}

TEST_F(Settings, OneThatWouldBeIgnoredIsRefused) {
  for (Given given : std::vector<Given>{{{"floor", "0"}},
                                        {{"mona-alpha", "-1"}},
                                        {{"val-data", "text"}},
                                        {{"optimizer", "adamw"}, {"momentum", "0.9"}},
                                        {{"optimizer", "dervish"}, {"shape-scale", "mup"}},
                                        {{"data", "text"}, {"copy-weight", "50"}},
                                        {{"data", "text"}, {"tokenizer", "bytes"}, {"encoding", "latin1"}}}) {
    given.emplace("data", "copy");
    EXPECT_THAT([&] { resolve(given); }, fails_with("would have no effect"));
  }
}

}  // namespace
}  // namespace gyre::lab
