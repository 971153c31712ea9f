#include "lab/data/image_set.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.hpp"
#include "lab/support/sha256.hpp"

namespace gyre::lab {

void ImageFormat::require_fit(const Images& images, std::string_view source) const {
  require(images.features == features, "the images of {} have {} values each, but the model takes {}", source,
          images.features, features);
  const Index label = std::ranges::max(images.labels);
  require(label < classes, "{} has the label {}, but the model's classes are 0 to {}", source, label,
          classes - 1);
}

Batch ImageFormat::batch(const Images& images, std::span<const Index> chosen) const {
  const Index count = std::ssize(chosen);
  Batch batch{Tensor::empty({count, features}), Tensor::empty({count}, DType::i32)};
  const auto centre = static_cast<float>(mean), factor = static_cast<float>(1 / deviation);
  for (Index i = 0; i < count; ++i) {
    const std::uint8_t* pixels = images.pixels.data() + chosen[i] * features;
    float* inputs = batch.inputs[i].span().data();
    for (Index j = 0; j < features; ++j) inputs[j] = (static_cast<float>(pixels[j]) - centre) * factor;
    batch.targets.span<std::int32_t>()[i] = images.labels[chosen[i]];
  }
  return batch;
}

ImageSet::ImageSet(const DataSettings& settings)
    : training_(read_images(settings.source, ImagePart::training)) {
  if (!settings.validation_source.empty()) {
    validation_ = read_images(settings.validation_source, ImagePart::test);
  } else if (has_test_part(settings.source)) {
    validation_ = read_images(settings.source, ImagePart::test);
  } else {
    require(training_.size() >= 2, "{} has one image, which leaves none for validation", settings.source);
    validation_ = training_.split_off(training_.size() * 9 / 10);
  }
}

ImageFormat ImageSet::fit_format() const {
  Index sum = 0, squares = 0;
  for (const Index pixel : training_.pixels) {
    sum += pixel;
    squares += pixel * pixel;
  }
  const double count = training_.pixels.size(), mean = sum / count, variance = squares / count - mean * mean;
  return {training_.features,
          1 + std::max(std::ranges::max(training_.labels), std::ranges::max(validation_.labels)), mean,
          variance > 0 ? std::sqrt(variance) : 1};
}

std::string ImageSet::fingerprint() const {
  std::string hashes;
  for (const auto* bytes : {&training_.pixels, &training_.labels, &validation_.pixels, &validation_.labels}) {
    hashes += sha256({reinterpret_cast<const char*>(bytes->data()), bytes->size()});
  }
  return sha256(hashes);
}

std::vector<Index> ImageSet::draw(std::uint64_t seed, Index step, Index count) const {
  const Index size = training_.size();
  const Random epochs = Random(seed).fork("epochs");
  std::vector<Index> chosen;
  for (Index place = (step - 1) * count; place < step * count; ++place) {
    const Random shuffle = epochs.fork(place / size);
    if (std::exchange(order_key_, shuffle.bits(0)) != shuffle.bits(0)) {
      // Fisher and Yates's. std::shuffle differs from one library to the next.
      order_.resize(size);
      std::iota(order_.begin(), order_.end(), 0);
      for (Index i = size - 1; i > 0; --i) std::swap(order_[i], order_[shuffle.below(i + 1, i)]);
    }
    chosen.push_back(order_[place % size]);
  }
  return chosen;
}

}  // namespace gyre::lab
