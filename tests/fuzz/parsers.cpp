#include "tests/fuzz/parsers.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "lab/data/tokenizer_files.hpp"
#include "lab/run/checkpoint.hpp"
#include "lab/study/figures.hpp"
#include "lab/study/verdict.hpp"
#include "tests/lab/image_files.hpp"
#include "tests/lab/token_files.hpp"

namespace gyre::test {
namespace {

using namespace lab;
using Inputs = std::vector<std::string>;

/// Stands between an input's files. One that is empty is left out.
const std::string next_file = "\n-next-\n";
const Path root = GYRE_ROOT;

Inputs safetensors_seeds() {
  safetensors::Metadata metadata =
      safetensors::Reader(root / "tests/lab/run_v1/checkpoint.safetensors").metadata();
  const std::vector<safetensors::Entry> entries{{"embed.weight", "F32", {3, 2}},
                                                {"b", "F16", {2, 1, 2}},
                                                {"c", "BF16", {0, 2}},
                                                {"d", "F64", {}},
                                                {"e", "U8", {3}}};
  const std::vector<std::byte> bytes(24, std::byte{0x3C});
  Inputs seeds;
  for (const safetensors::Metadata& each : {metadata, {}}) {
    safetensors::write("seed", entries, each,
                       [&](const auto& entry) { return std::span(bytes).first(entry.bytes()); });
    seeds.push_back(read_file("seed"));
  }
  return seeds;
}

void read_safetensors() {
  const SavedModel saved("model.safetensors");
  for (const auto& [name, tensor] : saved.tensors()) {
    tensor.file->bytes(*tensor.entry);
    if (tensor.entry->is_float()) tensor.read();
  }
  saved.inherited_settings();
  if (!saved.is_bare()) saved.state();
}

Inputs token_seeds() {
  return {counting_ids(9) + next_file + llm_c_header(4) + counting_ids(4),
          llm_c_header(2, 20240801, 7) + bytes_of<std::uint32_t>({1, 70'000})};
}

void read_token_files() {
  const TokenFiles files(TokenPaths("part_*.bin").training, 128'256);
  files.fingerprint();
  std::vector<std::int32_t> ids(files.size());
  files.read(0, ids);
}

Inputs idx_seeds() { return {idx_file({2, 2, 3}, "abcdefghijkl") + next_file + idx_file({2}, {0, 1})}; }

Inputs cifar_seeds() {
  const std::string record = '\x09' + std::string(3072, 'p');
  return {record + record + next_file + record};
}

void read_image_folder() {
  const ImageSet images({.source = "."});
  const ImageFormat format = images.fit_format();
  format.require_fit(images.validation(), "the folder");
  format.batch(images.training(), images.draw(0, 1, 3));
  format.batch(images.validation(), std::vector{images.validation().size() - 1});
}

Inputs tokenizer_seeds() {
  const BytePairTables tables{{{"a", 0}, {"b", 1}, {"Ġ", 2}, {"ab", 3}, {"Ġab", 4}, {"Ã", 5}, {"©", 6}},
                              {{"a", "b"}, {"Ġ", "ab"}},
                              {{end_of_text, 7}}};
  const std::string text = "ab  abbaé<|endoftext|> ab";
  return {
      text + next_file + format_tokenizer(BytePairs(tables, "a seed")),
      text + next_file + next_file +
          R"({"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ã": 4, "©": 5, "<|endoftext|>": 6})" + next_file +
          "#version: 0.2\na b\n" + next_file +
          R"({"eos_token": {"content": "ab"}, "added_tokens_decoder": {"6": {"content": "<|endoftext|>"}}})"};
}

void read_byte_pairs() {
  const BytePairs tokenizer = read_tokenizer(".");
  if (parse_tokenizer(format_tokenizer(tokenizer), "a checkpoint").tables() != tokenizer.tables())
    throw Error("a checkpoint would hold another tokenizer");
  tokenizer.encode(decode(read_file("text"), default_encoding, "text"), "text",
                   [&](std::int32_t id) { tokenizer.decode(id); });
}

/// Small, with every kind of measure and figure.
constexpr const char* whole_study = R"(hypothesis = "h"
limits = "l"
seeds = [1]
settings = {data = "copy", steps = 2, eval-every = 1}
arms.a = {optimizer = "muon", tune.lr = [0.1, 0.2, 0.4]}
arms.b = {like = "a", tuned-as = "a", sweep = [{width = 8}, {width = 16}]}
[measures]
mean = {kind = "mean", of = "a", metric = "val_nll * lr", read = "growth"}
gap = {kind = "paired", of = "b", against = "a"}
top = {kind = "invariant", of = ["a", "b"], metric = "val_nll / step"}
basin = {kind = "basin", of = "a", within = 1}
soon = {kind = "steps", of = "a", against = "b,width=8"}
drift = {kind = "drift", of = "b"}
[claims.c]
says = "s"
lines = ["PASS if gap < 0 and drift.low >= -1", "KILL"]
[figures]
curves = {kind = "curves", of = "a", bound = "train_nll", top = 3}
grid = {kind = "grid", of = "b", across = "width"}
pairs = {kind = "paired", of = "gap"}
)";

Inputs study_seeds() {
  return {whole_study, read_file(root / "docs/examples/study.toml"), read_file(root / "studies/d002.toml")};
}

/// The inputs stand for the run that scores arm `a`, in a record that is otherwise complete.
Inputs run_seeds() {
  write_file("s.toml", whole_study);
  const Study study = read_study("s.toml");
  register_study(study, "s", "f32");
  create_directories(Path("s") / runs_name);
  const Record record(study, "s");
  for (const RunId id : record.planned_runs()) {
    StudyRun run{record.settings_of(id)};
    for (const double step : {0, 1, 2}) run.history.push_back({{{"step", step}, {"val_nll", 3 - step}}});
    record.save(id, run);
  }
  const std::string ended = read_file("s/runs/a,lr=0.1,seed=1.jsonl");
  return {ended, R"({"diverged": "overflow", )" + ended.substr(1, ended.rfind('{') - 1)};
}

void read_record() {
  static const Study study = read_study("s.toml");
  static const Record without_runs(study, "s");
  const Record record =
      without_runs;  // NOLINT(performance-unnecessary-copy-initialization): it keeps what it reads.
  const Verdict verdict(record);
  verdict.text();
  verdict.json();
  for (const Figure& figure : study.figures) panels_of(record, figure);
}

}  // namespace

bool Parser::accepts(std::string_view input) const {
  for (const std::string& file : files) {
    const std::string_view contents = input.substr(0, input.find(next_file));
    input.remove_prefix(std::min(contents.size() + next_file.size(), input.size()));
    remove(Path(file));
    if (!contents.empty()) File(file, File::Mode::overwrite).write(contents);
  }
  try {
    read();
    return true;
  } catch (const InputError&) {
    return false;
  }
}

const std::vector<Parser>& parsers() {
  static const std::vector<Parser> all{
      {"safetensors", {"model.safetensors"}, safetensors_seeds, read_safetensors},
      {"tokens", {"part_1.bin", "part_2.bin"}, token_seeds, read_token_files},
      {"idx", {"train-images-idx3-ubyte", "train-labels-idx1-ubyte"}, idx_seeds, read_image_folder},
      {"cifar", {"data_batch_1.bin", "test_batch.bin"}, cifar_seeds, read_image_folder},
      {"bpe",
       {"text", "tokenizer.json", "vocab.json", "merges.txt", "tokenizer_config.json"},
       tokenizer_seeds,
       read_byte_pairs},
      {"study", {"study.toml"}, study_seeds, [] { read_study("study.toml"); }},
      {"run", {"s/runs/a,lr=0.1,seed=1.jsonl"}, run_seeds, read_record},
  };
  return all;
}

}  // namespace gyre::test
