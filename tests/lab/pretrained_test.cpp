// GPT-2's tokenizer, and models in Hugging Face's folders. Each test writes its own, a tiny one.

#include <numeric>

#include "lab/data/tokenizer_files.hpp"
#include "lab/run/evaluation.hpp"
#include "lab/run/train.hpp"
#include "lab/support/values.hpp"
#include "lab/tools/sample.hpp"
#include "tests/lab/program.hpp"

namespace gyre::lab {
namespace {

using test::fails_with;
using testing::ElementsAre;
using testing::HasSubstr;
using Weights = std::map<std::string, Tensor>;
using Rows = std::vector<std::vector<double>>;

constexpr Index width = 8, heads = 2, layers = 2, context = 6, symbols = 280;
constexpr double epsilon = 0.01;

/// Some could only cross the boundary between two words.
const std::string merges_text =
    "#version: 0.2\nh e\nĠ t\nĠt he\na a\naa aa\n' s\n# #\n1 2\ne 1\nĠ Ġ\nĊ Ċ\nÃ ©\ne Ġ\n! '\nĠ a\n";

std::string ids_json() {
  JsonObject ids;
  int id = 0;
  while (id < 256) {
    ids.add(spelled(std::string(1, static_cast<char>(id))), id);
    ++id;
  }
  for (const std::string_view line : split(merges_text, '\n')) {
    const auto pair = split(line, ' ');
    if (pair.size() == 2 && pair[0] != "#version:") ids.add(std::string(pair[0]).append(pair[1]), id++);
  }
  return ids.add(end_of_text, id).text();
}

std::string config_json(const std::string& more = "") {
  return fmt::format(R"({{"model_type": "gpt2", "vocab_size": {}, "n_embd": {}, "n_head": {}, "n_layer": {},)"
                     R"( "n_positions": {}, "layer_norm_epsilon": {}, "n_inner": null{}}})",
                     symbols, width, heads, layers, context, epsilon, more.empty() ? "" : ", " + more);
}

Weights tiny_weights() {
  Weights weights;
  const auto add = [&](const std::string& name, const Shape& shape) {
    weights[name] = Random().fork(name).normal(shape, 0.6F);
  };
  const auto add_layer = [&](const std::string& name, const Shape& shape) {
    add(name + ".weight", shape);
    add(name + ".bias", {shape[-1]});
  };
  add("wte.weight", {symbols, width});
  add("wpe.weight", {context, width});
  for (Index layer = 0; layer < layers; ++layer) {
    const std::string block = fmt::format("h.{}.", layer);
    add(block + "attn.bias", {1, 1, context, context});
    add_layer(block + "ln_1", {width});
    add_layer(block + "attn.c_attn", {width, 3 * width});
    add_layer(block + "attn.c_proj", {width, width});
    add_layer(block + "ln_2", {width});
    add_layer(block + "mlp.c_fc", {width, 4 * width});
    add_layer(block + "mlp.c_proj", {4 * width, width});
  }
  add_layer("ln_f", {width});
  return weights;
}

/// GPT-2 in plain loops, on its weights as they are stored.
struct PlainGpt2 {
  double at(const std::string& name, Index i) const { return weights.at(name).span()[i]; }

  Rows project(const Rows& x, const std::string& layer) const {
    const Index in = std::ssize(x[0]), out = weights.at(layer + ".bias").size();
    Rows y(x.size(), std::vector<double>(out));
    for (std::size_t t = 0; t < x.size(); ++t) {
      for (Index j = 0; j < out; ++j) {
        y[t][j] = at(layer + ".bias", j);
        for (Index i = 0; i < in; ++i) y[t][j] += x[t][i] * at(layer + ".weight", i * out + j);
      }
    }
    return y;
  }

  Rows normalize(Rows x, const std::string& layer) const {
    for (std::vector<double>& row : x) {
      const double mean = std::reduce(row.begin(), row.end()) / width;
      const double variance =
          std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / width - mean * mean;
      for (Index i = 0; i < width; ++i)
        row[i] =
            (row[i] - mean) / std::sqrt(variance + epsilon) * at(layer + ".weight", i) + at(layer + ".bias", i);
    }
    return x;
  }

  static Rows attend(const Rows& qkv) {
    constexpr Index size = width / heads;
    Rows out(qkv.size(), std::vector<double>(width));
    for (std::size_t t = 0; t < qkv.size(); ++t) {
      for (Index i = 0; i < width; ++i) {
        const Index head = i / size * size;
        double total = 0;
        for (std::size_t key = 0; key <= t; ++key) {
          const double odds =
              std::exp(std::inner_product(&qkv[t][head], &qkv[t][head] + size, &qkv[key][width + head], 0.0) /
                       std::sqrt(size));
          out[t][i] += odds * qkv[key][2 * width + i];
          total += odds;
        }
        out[t][i] /= total;
      }
    }
    return out;
  }

  Tensor logits(const std::vector<std::int32_t>& ids) const {
    Rows x(ids.size(), std::vector<double>(width));
    const auto add = [&](const auto& term) {
      for (Index i = 0; i < std::ssize(ids) * width; ++i) x[i / width][i % width] += term(i / width, i % width);
    };
    add([&](Index t, Index i) {
      return at("wte.weight", ids[t] * width + i) + at("wpe.weight", t * width + i);
    });
    for (Index layer = 0; layer < layers; ++layer) {
      const std::string block = fmt::format("h.{}.", layer);
      Rows branch =
          project(attend(project(normalize(x, block + "ln_1"), block + "attn.c_attn")), block + "attn.c_proj");
      add([&](Index t, Index i) { return branch[t][i]; });
      branch = project(normalize(x, block + "ln_2"), block + "mlp.c_fc");
      for (std::vector<double>& row : branch) {
        for (double& z : row) z *= (1 + std::tanh(0.7978845608 * (z + 0.044715 * z * z * z))) / 2;
      }
      branch = project(branch, block + "mlp.c_proj");
      add([&](Index t, Index i) { return branch[t][i]; });
    }
    x = normalize(x, "ln_f");
    const std::span<float> head =
        weights.at(weights.contains("lm_head.weight") ? "lm_head.weight" : "wte.weight").span();
    Tensor result = Tensor::empty({1, std::ssize(ids), symbols});
    for (Index i = 0; i < result.size(); ++i) {
      result.span()[i] =
          std::inner_product(x[i / symbols].begin(), x[i / symbols].end(), &head[i % symbols * width], 0.0);
    }
    return result;
  }

  Weights weights;
};

class Pretrained : public test::Workspace {
 protected:
  void SetUp() override {
    Workspace::SetUp();
    write_file("text", test::sample_text());
    write_model();
  }

  static void write_model() {
    remove_all(Path("model"));
    create_directory(Path("model"));
    write_file("model/config.json", config_json());
    write_file("model/vocab.json", ids_json());
    write_file("model/merges.txt", merges_text);
    safetensors::write("model/model.safetensors", tiny_weights());
  }

  /// The tokens' texts, with | after each.
  static std::string pieces(std::string_view text) {
    const BytePairs tokenizer = read_tokenizer("model");
    std::string joined;
    tokenizer.encode(text, "text", [&](std::int32_t id) { joined += tokenizer.decode(id) + "|"; });
    return joined;
  }

  static double error_against(const Weights& weights) {
    const std::vector<std::int32_t> ids{3, 270, 99, 3, 279, 0};
    return test::relative_error(SavedModel("model").model().logits(Tensor::of_ids({1, context}, ids)).value(),
                                PlainGpt2{weights}.logits(ids));
  }
};

TEST_F(Pretrained, MergesGoByRankAndStayInsideWords) {
  EXPECT_EQ(spelled(" a\n\x7F\xAD\xFF"), "ĠaĊġŃÿ");
  EXPECT_EQ(pieces("the the"), "t|he| the|");
  EXPECT_EQ(pieces(" aaaaaaa"), " |aaaa|aa|a|");
  EXPECT_EQ(pieces("he's !'s"), "he|'s| |!'|s|");
  EXPECT_EQ(pieces("e12e ##"), "e|12|e| |##|");
  EXPECT_EQ(pieces("a   a\n\nb\n\n"), "a|  | a|\n|\n|b|\n\n|");
  EXPECT_EQ(pieces("é1😀"), "é|1|\xF0|\x9F|\x98|\x80|");
  EXPECT_EQ(pieces("  <|endoftext|>he<|"), "  |<|endoftext|>|he|<|||");
  EXPECT_EQ(pieces(""), "");
}

TEST_F(Pretrained, LongWordsAndTextsGetTheSameTokens) {
  const auto repeated = [](std::string_view part) {
    std::string text;
    for (int i = 0; i < 40'000; ++i) text += part;
    return text;
  };
  EXPECT_TRUE(pieces(repeated("aaaa")) == repeated("aaaa|"));
  EXPECT_TRUE(pieces(repeated("    ")) == repeated("  |  |"));
  EXPECT_TRUE(pieces(repeated("   the")) == repeated("  | the|"));
}

TEST_F(Pretrained, ReadsEitherFormOfATokenizerAsPeopleSaveIt) {
  const BytePairs plain = read_tokenizer("model");
  std::string windows = "\xEF\xBB\xBF";
  for (const char letter : merges_text) windows += letter == '\n' ? "\r\n" : std::string(1, letter);
  write_file("model/merges.txt", windows);
  EXPECT_TRUE(read_tokenizer("model").tables() == plain.tables());
  write_file("model/merges.txt", "unread");
  write_file("model/tokenizer.json", format_tokenizer(plain));
  EXPECT_TRUE(read_tokenizer("model").tables() == plain.tables());

  write_file("model/tokenizer.json", R"({"pre_tokenizer": {"type": "ByteLevel"},
      "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}})");
  write_file("model/added_tokens.json", R"({"b a": 3})");
  write_file("model/tokenizer_config.json", R"({"added_tokens_decoder": {"4": {"content": "b aa"}}})");
  EXPECT_EQ(pieces("abb abb aa"), "ab|b a|b|b aa|");
  EXPECT_THAT([] { pieces("abc"); }, fails_with("text holds the byte 0x63"));
}

TEST(Streaming, HoldsBackPartOfACharacter) {
  std::string waiting;
  std::vector<std::string> shown;
  for (const char* bytes : {"a\xF0\x9F", "\x98", "\x80\xC3", "b\x80\xE2\x82"})
    shown.push_back(take_characters(waiting += bytes, false));
  shown.push_back(take_characters(waiting, true));
  EXPECT_THAT(shown, ElementsAre("a", "", "😀", "\uFFFDb\uFFFD", "\uFFFD"));
}

TEST_F(Pretrained, GivesGpt2sLogitsHoweverItIsSaved) {
  EXPECT_LT(error_against(tiny_weights()), 1e-5);
  for (const char* dtype : {"F16", "BF16"}) {
    const Weights weights = tiny_weights();
    std::vector<safetensors::Entry> entries;
    for (const auto& [name, tensor] : weights) entries.push_back({name, dtype, tensor.shape()});
    std::vector<std::byte> bytes;
    safetensors::write("model/model.safetensors", entries, {}, [&](const safetensors::Entry& entry) {
      return std::span(bytes = safetensors::encode(weights.at(entry.name), dtype));
    });
    EXPECT_LT(error_against(test::read_tensors("model/model.safetensors")), 1e-5) << dtype;
  }

  Weights weights = tiny_weights(), body;
  for (const auto& [name, tensor] : weights) body["transformer." + name] = tensor;
  remove(Path("model/model.safetensors"));
  write_file("model/model.safetensors.index.json",
             R"({"weight_map": {"a": "body", "b": "body", "c": "head"}})");
  safetensors::write("model/body", body);
  safetensors::write("model/head", {{"lm_head.weight", weights["wte.weight"]}});
  EXPECT_LT(error_against(weights), 1e-5);

  weights["lm_head.weight"] = Random().normal({symbols, width});
  safetensors::write("model/head", {{"lm_head.weight", weights["lm_head.weight"]}});
  EXPECT_THAT([] { SavedModel("model").model(); }, fails_with("lm_head.weight differs from wte.weight"));
  write_file("model/config.json", config_json(R"("tie_word_embeddings": false)"));
  EXPECT_LT(error_against(weights), 1e-5);
  write_file("model/config.json",
             config_json(R"("tie_word_embeddings": false, "activation_function": "gelu")"));
  EXPECT_GT(error_against(weights), 2e-5);
}

TEST_F(Pretrained, SamplesAndTokenizes) {
  const SavedModel saved("model");
  EXPECT_EQ(output_of("tokenize model --prompt 'the the'"), "116 256 258\n");
  EXPECT_THAT(encode_prompt("", saved), ElementsAre(271));
  std::vector<std::int32_t> ids{116, 256};
  std::string text = "the";
  while (std::ssize(ids) <= context) {
    const Tensor logits = PlainGpt2{tiny_weights()}.logits(ids)[0][std::ssize(ids) - 1];
    ids.push_back(std::ranges::max_element(logits.span()) - logits.span().begin());
    text += saved.vocabulary().decode(ids.back());
  }
  EXPECT_EQ(output_of("sample model --prompt the --tokens 5 --temperature 0 --precision f32"),
            take_characters(text, true) + "\n");
  EXPECT_THAT([&] { encode_prompt("\xFF", saved); }, fails_with("not valid UTF-8"));
}

TEST_F(Pretrained, ItsMatricesAreNeverTransposed) {
  EXPECT_THAT(output_of("geometry model --json"), HasSubstr(R"("blocks.1.mlp.up.weight", "in": 8, "out": 32)"));
  EXPECT_THAT(output_of("inspect model --json"),
              HasSubstr(R"("blocks.0.attn.qkv.weight", "index": 5, "rows": 4, "cols": 8)"));
  EXPECT_THAT(output_of("geometry model/model.safetensors --json"),
              HasSubstr(R"("h.1.mlp.c_fc.weight", "in": 8, "out": 32)"));
  EXPECT_THAT(output_of("inspect model/model.safetensors"), testing::Not(HasSubstr("attn.bias")));
  expect_refusal("sample model/model.safetensors", "name the folder");
}

TEST_F(Pretrained, InspectAndGeometryReadAnyFile) {
  safetensors::write("any", {{"h.0.attn.c_attn.weight", Tensor::zeros({6, 2})},
                             {"bank", Tensor::of({2, 1, 2}, {0, 1, 3, 4})},
                             {"conv", Tensor::zeros({8, 4, 3, 3})},
                             {"ids", Tensor::of_ids({1, 1}, {0})}});
  EXPECT_THAT(output_of("geometry any --json"),
              testing::AllOf(HasSubstr(R"(c_attn.weight", "in": 2, "out": 6)"),
                             HasSubstr(R"("conv", "in": 36, "out": 8)")));
  EXPECT_THAT(output_of("inspect any --json"),
              HasSubstr(R"("bank", "index": 1, "rows": 1, "cols": 2, "spectral_max": 5,)"));
  safetensors::write("any", {{"row", Tensor::zeros({3})}});
  expect_refusal("inspect any", "holds no matrix");
}

TEST_F(Pretrained, AFineTunedRunLearnsAndStandsAlone) {
  const double before = json_of("eval model --data text --context 4 --precision f32")["nll"];
  const std::string ids = output_of("tokenize model --data text");
  const RunResult run = train({{"init", "model"},
                               {"data", "text"},
                               {"val-data", "text"},
                               {"context", "4"},
                               {"steps", "20"},
                               {"precision", "f32"},
                               {"out", "run"}});
  EXPECT_EQ(run.history.front()["val_nll"], before);
  EXPECT_LT(run.history.back()["val_nll"], before - 0.1);
  EXPECT_THAT([] { train({{"init", "model"}, {"data", "text"}, {"context", "7"}}); },
              fails_with("positions.weight is [6, 8]"));

  remove_all(Path("model"));
  EXPECT_EQ(output_of("tokenize run --data text"), ids);
  EXPECT_EQ(json_of("eval run --data text --precision f32")["nll"], run.history.back()["val_nll"]);
  EXPECT_EQ(
      train({{"init", "run"}, {"data", "text"}, {"val-data", "text"}, {"steps", "0"}, {"precision", "f32"}})
          .history.back()["val_nll"],
      run.history.back()["val_nll"]);
}

TEST_F(Pretrained, FreshWeightsTakeANamedOrThePublishedTokenizer) {
  const std::string run = "train --data text --tokenizer gpt2 --layers 1 --width 8 --context 6 --steps 1 ";
  output_of(run + "--tokenizer-dir model --out run");
  EXPECT_EQ(SavedModel("run").vocabulary().size(), 272);
  EXPECT_THAT(read_file("run/config.toml"), testing::Not(testing::ContainsRegex("gelu|epsilon|head-bias")));
  std::filesystem::rename("model", "gpt2");
  expect_refusal(run, "vocab.json does not have the SHA-256", "export GYRE_DATA=.");
}

TEST_F(Pretrained, IsScoredInF32UnlessAsked) {
  const double nll = json_of("eval model --data text")["nll"];
  EXPECT_EQ(json_of("eval model --data text --precision f32")["nll"], nll);
  EXPECT_NE(json_of("eval model --data text --precision bf16")["nll"], nll);
}

TEST_F(Pretrained, TokenFilesServeInPlaceOfTheirText) {
  std::string bytes;
  for (const std::int32_t id : encode_prompt(test::sample_text(), SavedModel("model")))
    bytes += {static_cast<char>(id), static_cast<char>(id >> 8)};
  write_file("ids.bin", bytes);
  const double nll = json_of("eval model --data text")["nll"];
  EXPECT_EQ(json_of("eval model --data ids.bin")["nll"], nll);
  EXPECT_EQ(
      json_of("train --init model --data ids.bin --val-data ids.bin --steps 0 --precision f32")["val_nll"],
      nll);
  output_of(
      "train --data ids.bin --tokenizer gpt2 --tokenizer-dir model --width 8 --context 6 --steps 0 --out run");
  EXPECT_EQ(output_of("tokenize run --prompt the"), "116 256\n");
}

TEST_F(Pretrained, RefusesWhatIsMalformedOrNotImplemented) {
  const auto tokenizer = [](const std::string& more) {
    return R"({"pre_tokenizer": {"type": "ByteLevel"}, "model": {"vocab": {"a": 0}, "merges": []}, )" + more +
           "}";
  };
  const std::vector<std::array<std::string, 3>> cases{
      {"config.json", "{", "config.json is not valid JSON"},
      {"config.json", std::string(100'000, '[') + std::string(100'000, ']'), "must be an object"},
      {"config.json", config_json(R"("model_type": "bert")"), "model_type is bert"},
      {"config.json", config_json(R"("activation_function": "relu")"), "activation_function is relu"},
      {"config.json", config_json(R"("scale_attn_weights": false)"), "scale_attn_weights is false"},
      {"config.json", config_json(R"("scale_attn_by_inverse_layer_idx": true)"), "layer_idx is true"},
      {"config.json", config_json(R"("pruned_heads": {"0": [1]})"), "pruned_heads"},
      {"config.json", config_json(R"("n_inner": 16)"), "n_inner is 16"},
      {"config.json", config_json(R"("n_head": 3)"), "does not split into 3 heads"},
      {"config.json", config_json(R"("n_embd": -8)"), "n_embd must be a whole number"},
      {"config.json", config_json(R"("n_embd": 16)"), "wte.weight is [280, 8], but config.json implies"},
      {"config.json", config_json(R"("n_layer": 2000000000)"), "lacks the weight h.2.ln_1.weight"},
      {"config.json", config_json(R"("num_hidden_layers": 1)"), "holds h.1."},
      {"added_tokens.json", R"({"<pad>": 4000000})", "the id 4000000, past the model's vocab_size of 280"},
      {"model.safetensors", "version https://git-lfs", "not a valid safetensors file"},
      {"vocab.json", "{}", "has no tokens"},
      {"vocab.json", R"({"a": 1e99})", "vocab.json: a must be a whole number"},
      {"vocab.json", R"({"a": 0, "b": 0})", "gives the id 0 to two tokens"},
      {"merges.txt", "a a\na b c", "merge 2 must be two tokens"},
      {"merges.txt", "x y", R"(needs the token "xy")"},
      {"merges.txt", "a \xFF", "not valid utf-8"},
      {"tokenizer.json", "{}", "pre_tokenizer.type is missing"},
      {"tokenizer.json", tokenizer(R"("model": 3)"), "model must be an object"},
      {"tokenizer.json", tokenizer(R"("normalizer": {"type": "NFC"})"), "normalizer"},
      {"tokenizer.json", tokenizer(R"("post_processor": {"single": [{"SpecialToken": {"id": "a"}}]})"),
       "SpecialToken"},
      {"tokenizer.json", tokenizer(R"("added_tokens": [{"id": 1, "content": ""}])"), "token 1 is empty"},
      {"tokenizer.json", tokenizer(R"("added_tokens": [{"id": 1, "content": "b", "lstrip": true}])"), "lstrip"},
      {"tokenizer_config.json", R"({"add_prefix_space": true})", "add_prefix_space is true"}};
  for (const auto& [file, contents, words] : cases) {
    write_model();
    write_file("model" / Path(file), contents);
    EXPECT_THAT([] { SavedModel("model").vocabulary(); }, fails_with(words.c_str()));
  }
  output_of("inspect model");  // It reads no tokenizer, so the last case does not stop it.
  write_model();
  for (const char* file : {"model/vocab.json", "model/merges.txt"}) remove(Path(file));
  output_of("geometry model");
  expect_refusal("eval model --data text", "holds no tokenizer");
}

TEST(Sampling, ADrawReachesFarIntoALargeVocabulary) {
  std::vector<float> logits(3000);
  logits[1234] = std::log(1001.0F);
  EXPECT_EQ(choose_token(logits, {.temperature = 1}, 0.25), 1234);
  for (const int id : {0, 62, 63, 1233, 1235, 2999}) {
    EXPECT_EQ(choose_token(logits, {.temperature = 1}, (1001.5 + id - (id > 1234 ? 1 : 0)) / 4000), id);
  }
}

}  // namespace
}  // namespace gyre::lab
