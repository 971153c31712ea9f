#pragma once

#include <string>
#include <vector>

#include "core/file.hpp"

// Labelled images from CIFAR-10's binary batches and from IDX files, gzipped or not.

namespace gyre::lab {

/// A byte for each feature, and one for each label.
struct Images {
  Index features = 0;
  std::vector<std::uint8_t> pixels, labels;

  Index size() const { return std::ssize(labels); }
  Images slice(Index first, Index count) const;
  /// Removes the images from `first` on, and returns them.
  Images split_off(Index first);
};

enum class ImagePart : std::uint8_t { training, test };

/// A source is a file, a folder of them under their published names, or `fashion-mnist`. A file named *.bin is
/// a CIFAR-10 batch; any other holds IDX images, and its labels lie beside it. A file serves as either part.
Images read_images(const std::string& source, ImagePart part);
/// Whether the source is a folder with test images.
bool has_test_part(const std::string& source);

}  // namespace gyre::lab
