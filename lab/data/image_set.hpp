#pragma once

#include "lab/data/dataset.hpp"
#include "lab/data/image_files.hpp"

namespace gyre::lab {

/// How images become a classifier's inputs: what a vocabulary is to a text.
struct ImageFormat {
  Index features = 0, classes = 0;
  /// Of all the training pixels together.
  double mean = 0, deviation = 1;

  /// Refuses images of another size or with an unknown label, naming their source.
  void require_fit(const Images& images, std::string_view source) const;
  /// The chosen images, standardised, and their labels.
  Batch batch(const Images& images, std::span<const Index> chosen) const;
};

/// A run's images. Validation is its own source, or else a folder's test images, or else the last tenth.
class ImageSet {
 public:
  explicit ImageSet(const DataSettings& settings);

  const Images& training() const { return training_; }
  const Images& validation() const { return validation_; }
  ImageFormat fit_format() const;
  /// A SHA-256 that changes with any pixel or label, and not with their files' compression.
  std::string fingerprint() const;

  /// The training images of a step, counted from 1. Steps go through one shuffle of them after another, each a
  /// pure function of the seed and the epoch.
  std::vector<Index> draw(std::uint64_t seed, Index step, Index count) const;

 private:
  Images training_, validation_;
  /// The last shuffle, and its stream's first draw.
  mutable std::vector<Index> order_;
  mutable std::optional<std::uint64_t> order_key_;
};

}  // namespace gyre::lab
