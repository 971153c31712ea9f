#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/file.hpp"
#include "core/function_ref.hpp"
#include "core/tensor.hpp"

// The safetensors format: an 8-byte length, a JSON header of that length, then the tensors' bytes.

namespace gyre::safetensors {

using Metadata = std::map<std::string, std::string>;

struct Entry {
  std::string name;
  /// The format's own name, such as "BF16".
  std::string dtype;
  Shape shape;
  /// From the start of the tensors' bytes. Writing ignores it.
  Index offset = 0;

  Index bytes() const;
  /// F64, F32, F16 or BF16: the dtypes that convert to and from f32.
  bool is_float() const;
};

/// Checks the whole header when it opens a file, and reads tensors on demand.
class Reader {
 public:
  /// Refuses a file whose tensors do not tile its bytes exactly, as when it is cut short.
  explicit Reader(const Path& path);

  const Path& path() const { return file_.path(); }
  const Metadata& metadata() const { return metadata_; }
  /// In the file's order.
  const std::vector<Entry>& entries() const { return entries_; }
  /// Null if there is none.
  const Entry* find(const std::string& name) const;

  std::vector<std::byte> bytes(const Entry& entry) const;
  /// As f32.
  Tensor tensor(const Entry& entry) const;

 private:
  void read_header();

  File file_;
  Index data_start_ = 0;
  Metadata metadata_;
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t> positions_;
};

/// An f32 tensor's elements in a float dtype, rounded to nearest even.
std::vector<std::byte> encode(const Tensor& tensor, std::string_view dtype);

/// Writes atomically, asking for one entry's bytes at a time. Equal contents give equal files.
void write(const Path& path, const std::vector<Entry>& entries, const Metadata& metadata,
           FunctionRef<std::span<const std::byte>(const Entry&)> bytes_of);
void write(const Path& path, const std::map<std::string, Tensor>& tensors, const Metadata& metadata = {});

}  // namespace gyre::safetensors
