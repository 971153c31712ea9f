#include "lab/data/image_files.hpp"

#include <algorithm>

#include "core/error.hpp"
#include "lab/data/download.hpp"
#include "lab/data/gzip.hpp"

namespace gyre::lab {
namespace {

/// Each record is a label from 0 to 9, and 32 × 32 pixels of red, then of green, then of blue.
Images read_cifar(const Path& path) {
  constexpr Index features = 3072, record = 1 + features;
  const Bytes bytes = read_unzipped(path);
  require(bytes.size() % record == 0, "{} is no CIFAR-10 batch: its {} bytes are not whole records of {}",
          path.string(), bytes.size(), record);
  Images images{features};
  for (auto start = bytes.begin(); start != bytes.end(); start += record) {
    require(*start <= 9, "{} is no CIFAR-10 batch: image {} has the label {}", path.string(), images.size(),
            *start);
    images.labels.push_back(*start);
    images.pixels.insert(images.pixels.end(), start + 1, start + record);
  }
  return images;
}

struct IdxArray {
  int rank;
  /// Of the first axis.
  Index count;
  Bytes elements;
};

/// Two zero bytes, the elements' type, the rank, each axis's size in four big-endian bytes, and the elements.
IdxArray read_idx(const Path& path) {
  constexpr std::uint8_t unsigned_byte = 0x08;
  Bytes bytes = read_unzipped(path);
  const std::string name = path.string();
  require(bytes.size() >= 4 && bytes[0] == 0 && bytes[1] == 0 && bytes[3] > 0,
          "{} is no IDX file, and is not named *.bin as a CIFAR-10 batch is", name);
  require(bytes[2] == unsigned_byte, "{} holds IDX type {:#04x}; only unsigned bytes, 0x08, can be read", name,
          bytes[2]);
  const int rank = bytes[3];
  const Index header = Index{4} * (1 + rank);
  require(std::ssize(bytes) >= header, "{} ends inside its header", name);
  const auto size_of_axis = [&](Index axis) {
    Index size = 0;
    for (Index i = 0; i < 4; ++i) size = size * 256 + bytes[4 * (1 + axis) + i];
    return size;
  };
  double promised = 1;
  for (Index axis = 0; axis < rank; ++axis) promised *= size_of_axis(axis);
  require(promised == std::ssize(bytes) - header, "{} holds {} bytes of data, but its header promises {}", name,
          std::ssize(bytes) - header, promised);
  require(promised > 0, "{} is empty", name);
  const Index count = size_of_axis(0);
  bytes.erase(bytes.begin(), bytes.begin() + header);
  return {rank, count, std::move(bytes)};
}

/// train-images-idx3-ubyte has train-labels-idx1-ubyte. Either may be gzipped.
Path labels_beside(const Path& images) {
  std::string name = (images.extension() == ".gz" ? images.stem() : images.filename()).string();
  require(name.contains("images"),
          "cannot find the labels of {}: its name needs the word images, where theirs has labels",
          images.string());
  name.replace(name.rfind("images"), 6, "labels");
  if (const std::size_t at = name.rfind("idx"); at != std::string::npos && at + 3 < name.size())
    name[at + 3] = '1';
  const Path plain = images.parent_path() / name, zipped = images.parent_path() / (name + ".gz");
  require(exists(plain) || exists(zipped), "cannot find the labels of {}: there is no {}, gzipped or not",
          images.string(), plain.string());
  return exists(plain) ? plain : zipped;
}

Images read_idx_pair(const Path& path) {
  IdxArray pixels = read_idx(path);
  require(pixels.rank >= 2, "{} holds labels, not images", path.string());
  const Path labels_path = labels_beside(path);
  IdxArray labels = read_idx(labels_path);
  require(labels.rank == 1, "{} holds no labels: its rank is {}", labels_path.string(), labels.rank);
  require(labels.count == pixels.count, "{} has {} labels for the {} images of {}", labels_path.string(),
          labels.count, pixels.count, path.string());
  return {std::ssize(pixels.elements) / pixels.count, std::move(pixels.elements), std::move(labels.elements)};
}

bool is_cifar(const Path& path) {
  return path.string().ends_with(".bin") || path.string().ends_with(".bin.gz");
}

Path locate(const std::string& source) {
  if (source == "fashion-mnist")
    return find_packaged("/usr/share/datasets/fashion-mnist", "dataset-fashion-mnist");
  const Path unpacked = Path(source) / "cifar-10-batches-bin";
  return is_directory(unpacked) ? unpacked : Path(source);
}

/// In order of name. Of a file and its gzipped copy, only the first.
std::vector<Path> files_in(const Path& folder, ImagePart part) {
  const bool is_training = part == ImagePart::training;
  std::vector<Path> files;
  for (const Path& file : std::filesystem::directory_iterator(folder)) {
    const auto has = [&](const char* words) { return file.filename().string().contains(words); };
    const bool belongs = is_cifar(file) ? has(is_training ? "data_batch" : "test_batch")
                         : is_training  ? has("train-images")
                                        : has("t10k-images") || has("test-images");
    if (belongs && !(file.extension() == ".gz" && exists(folder / file.stem()))) files.push_back(file);
  }
  std::ranges::sort(files);
  if (files.size() > 1 && !std::ranges::all_of(files, is_cifar)) {
    refuse("{} holds more than one set of images, as {} and {}; name the file", folder.string(),
           files.front().filename().string(), files.back().filename().string());
  }
  return files;
}

}  // namespace

Images Images::slice(Index first, Index count) const {
  return {features,
          {pixels.begin() + first * features, pixels.begin() + (first + count) * features},
          {labels.begin() + first, labels.begin() + first + count}};
}

Images Images::split_off(Index first) {
  Images rest = slice(first, size() - first);
  pixels.resize(first * features);
  labels.resize(first);
  return rest;
}

Images read_images(const std::string& source, ImagePart part) {
  const Path path = locate(source);
  const std::vector<Path> files = is_directory(path) ? files_in(path, part) : std::vector{path};
  require(!files.empty(), "{} holds no {}", path.string(),
          part == ImagePart::training ? "train-images-idx3-ubyte or data_batch_1.bin"
                                      : "t10k-images-idx3-ubyte or test_batch.bin");
  if (!is_cifar(files[0])) return read_idx_pair(files[0]);
  Images all;
  for (const Path& file : files) {
    const Images batch = read_cifar(file);
    all.features = batch.features;
    all.pixels.insert(all.pixels.end(), batch.pixels.begin(), batch.pixels.end());
    all.labels.insert(all.labels.end(), batch.labels.begin(), batch.labels.end());
  }
  return all;
}

bool has_test_part(const std::string& source) {
  const Path path = locate(source);
  return is_directory(path) && !files_in(path, ImagePart::test).empty();
}

}  // namespace gyre::lab
