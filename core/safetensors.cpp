#include "core/safetensors.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/error.hpp"

namespace gyre::safetensors {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using Json = nlohmann::json;

constexpr Index length_bytes = sizeof(std::uint64_t);
constexpr std::uint64_t max_header_bytes = 100'000'000;  // The format's own limit.

/// IEEE half precision: a sign, 5 bits of exponent and 10 of fraction.
struct Float16 {
  std::uint16_t bits;

  Float16() = default;
  explicit Float16(float value) : bits(std::signbit(value) ? 0x8000 : 0) {
    const float size = std::abs(value);
    if (!(size < 65520)) {
      bits |= std::isnan(value) ? 0x7E00 : 0x7C00;
      return;
    }
    // The leading 1 of a normal number, and a carry from rounding, both add into the exponent's field.
    const int exponent = std::max(std::ilogb(size), -14);
    bits |= ((exponent + 14) << 10) + static_cast<int>(std::nearbyint(std::ldexp(size, 10 - exponent)));
  }
  explicit operator float() const {
    const int exponent = (bits >> 10) & 0x1F, fraction = bits & 0x3FF;
    const auto unit = std::bit_cast<float>((std::max(exponent, 1) - 25 + 127) << 23);
    float size = unit * static_cast<float>(fraction + (exponent > 0 ? 1024 : 0));
    if (exponent == 0x1F) size = fraction == 0 ? INFINITY : NAN;
    return (bits & 0x8000) != 0 ? -size : size;
  }
};

/// Calls `use` with a value of a float dtype's element type. Returns false for any other dtype.
template <class Use>
bool with_float_type(std::string_view dtype, const Use& use) {
  const auto attempt = [&](std::string_view name, auto element) {
    if (name == dtype) use(element);
    return name == dtype;
  };
  return attempt("F32", float{}) || attempt("F64", double{}) || attempt("F16", Float16{}) ||
         attempt("BF16", BFloat16{});
}

Index element_bytes(const std::string& dtype) {
  static const std::map<std::string, Index> sizes = {
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1},
      {"U16", 2},  {"I16", 2}, {"F16", 2}, {"BF16", 2},    {"U32", 4},     {"I32", 4},
      {"F32", 4},  {"U64", 8}, {"I64", 8}, {"F64", 8},     {"C64", 8}};
  require(sizes.contains(dtype), "unknown dtype {}", dtype);
  return sizes.at(dtype);
}

std::string stored_name(DType dtype) {
  std::string name(name_of(dtype));
  for (char& letter : name) letter = static_cast<char>(std::toupper(letter));
  return name;
}

std::vector<Index> sizes_in(const Json& description, const std::string& name, const char* field) {
  const auto list = description.find(field);
  const auto is_size = [](const Json& size) { return size.is_number_unsigned() && size.get<Index>() >= 0; };
  require(list != description.end() && list->is_array() && std::all_of(list->begin(), list->end(), is_size),
          "the {} of {} is not a list of sizes", field, name);
  return list->get<std::vector<Index>>();
}

Entry parse_entry(const std::string& name, const Json& description) {
  require(description.contains("dtype") && description["dtype"].is_string(), "{} has no dtype", name);
  Entry entry{name, description["dtype"], Shape(sizes_in(description, name, "shape"))};
  const std::vector<Index> range = sizes_in(description, name, "data_offsets");
  require(range.size() == 2 && range[1] - range[0] == entry.bytes(),
          "the offsets of {} do not span the {} bytes of {} {}", name, entry.bytes(), entry.dtype, entry.shape);
  entry.offset = range[0];
  return entry;
}

Metadata parse_metadata(const Json& object) {
  if (object.is_null()) return {};
  const auto is_text = [](const Json& value) { return value.is_string(); };
  require(object.is_object() && std::all_of(object.begin(), object.end(), is_text), "its metadata is not text");
  return object.get<Metadata>();
}

}  // namespace

Index Entry::bytes() const { return shape.elements() * element_bytes(dtype); }

bool Entry::is_float() const {
  return with_float_type(dtype, [](auto) {});
}

Reader::Reader(const Path& path) : file_(path, File::Mode::read) {
  try {
    read_header();
  } catch (const InputError& fault) {
    refuse("{} is not a valid safetensors file: {}", path.string(), fault.what());
  }
}

void Reader::read_header() {
  const Index file_bytes = file_.size();
  require(file_bytes >= length_bytes, "it has only {} bytes", file_bytes);
  std::uint64_t header_bytes = 0;
  file_.read_at(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  require(header_bytes <= max_header_bytes, "it does not start with a header's length");
  data_start_ = length_bytes + static_cast<Index>(header_bytes);
  require(data_start_ <= file_bytes, "it is cut short inside its header");

  std::string text(header_bytes, ' ');
  file_.read_at(length_bytes, std::as_writable_bytes(std::span(text)));
  const Json header = Json::parse(text, nullptr, false);
  require(header.is_object(), "its header is not a JSON object");
  for (const auto& [name, description] : header.items()) {
    if (name == "__metadata__") {
      metadata_ = parse_metadata(description);
    } else {
      entries_.push_back(parse_entry(name, description));
    }
  }

  std::ranges::stable_sort(entries_, {},
                           [](const Entry& entry) { return std::pair(entry.offset, entry.bytes()); });
  const Index data_bytes = file_bytes - data_start_;
  Index end = 0;
  for (const Entry& entry : entries_) {
    require(entry.offset == end, "{} {}", entry.name,
            entry.offset < end ? "overlaps another tensor" : "follows a gap");
    require(entry.bytes() <= data_bytes - end, "it is cut short inside {}", entry.name);
    end += entry.bytes();
    positions_.emplace(entry.name, &entry - entries_.data());
  }
  require(end == data_bytes, "{} bytes follow its last tensor", data_bytes - end);
}

const Entry* Reader::find(const std::string& name) const {
  const auto position = positions_.find(name);
  return position == positions_.end() ? nullptr : &entries_[position->second];
}

std::vector<std::byte> Reader::bytes(const Entry& entry) const {
  std::vector<std::byte> stored(entry.bytes());
  file_.read_at(data_start_ + entry.offset, stored);
  return stored;
}

Tensor Reader::tensor(const Entry& entry) const {
  require(entry.is_float(), "{}: {} holds {}, not F32, BF16, F16 or F64", path().string(), entry.name,
          entry.dtype);
  Tensor tensor = Tensor::empty(entry.shape);
  if (entry.dtype == "F32") {
    file_.read_at(data_start_ + entry.offset, tensor.bytes());
    return tensor;
  }
  with_float_type(entry.dtype, [&](auto element) {
    std::vector<decltype(element)> stored(tensor.size());
    file_.read_at(data_start_ + entry.offset, std::as_writable_bytes(std::span(stored)));
    std::ranges::transform(stored, tensor.span().begin(), [](auto x) { return static_cast<float>(x); });
  });
  return tensor;
}

std::vector<std::byte> encode(const Tensor& tensor, std::string_view dtype) {
  std::vector<std::byte> stored;
  const bool is_float = with_float_type(dtype, [&](auto element) {
    stored.resize(tensor.size() * sizeof element);
    std::byte* next = stored.data();
    for (const float value : tensor.span()) {
      element = static_cast<decltype(element)>(value);
      std::memcpy(next, &element, sizeof element);
      next += sizeof element;
    }
  });
  require(is_float, "safetensors: f32 does not convert to {}", dtype);
  return stored;
}

void write(const Path& path, const std::vector<Entry>& entries, const Metadata& metadata,
           FunctionRef<std::span<const std::byte>(const Entry&)> bytes_of) {
  Json header = Json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  Index end = 0;
  for (const Entry& entry : entries) {
    const auto sizes = entry.shape.sizes();
    header[entry.name] = {{"dtype", entry.dtype},
                          {"shape", std::vector(sizes.begin(), sizes.end())},
                          {"data_offsets", {end, end + entry.bytes()}}};
    end += entry.bytes();
  }
  std::string text = header.dump();
  text.resize(round_up(std::ssize(text), length_bytes), ' ');  // Aligns the tensors, for readers that map them.
  const std::uint64_t header_bytes = text.size();
  require(header_bytes <= max_header_bytes,
          "cannot write {}: its header has {} bytes, and the format allows {}", path.string(), header_bytes,
          max_header_bytes);

  AtomicFile file(path);
  file.write(std::as_bytes(std::span(&header_bytes, 1)));
  file.write(text);
  for (const Entry& entry : entries) {
    const auto bytes = bytes_of(entry);
    require(std::ssize(bytes) == entry.bytes(), "safetensors: {} bytes do not fill {}", bytes.size(),
            entry.name);
    file.write(bytes);
  }
  file.commit();
}

void write(const Path& path, const std::map<std::string, Tensor>& tensors, const Metadata& metadata) {
  std::vector<Entry> entries;
  entries.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors)
    entries.push_back({name, stored_name(tensor.dtype()), tensor.shape()});
  Tensor on_host;
  write(path, entries, metadata, [&](const Entry& entry) {
    on_host = tensors.at(entry.name).to(Device::cpu);
    return on_host.bytes();
  });
}

}  // namespace gyre::safetensors
