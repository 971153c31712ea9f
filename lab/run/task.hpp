#pragma once

#include <memory>

#include "lab/run/checkpoint.hpp"
#include "lab/run/metrics.hpp"

namespace gyre::lab {

/// What a run learns: a text with a transformer, or images with a classifier.
class Task {
 public:
  virtual ~Task() = default;

  virtual const Model& model() const = 0;
  /// This rank's part of a batch, which is a pure function of the seed and the step.
  virtual Batch batch(std::uint64_t seed, Index step, Index size) const = 0;
  /// The ranks share the work.
  virtual Metrics diagnose(DType precision) const = 0;
  /// A line about the data.
  virtual std::string summary() const = 0;
  const Ranks& ranks() const { return ranks_; }
  /// The bytes that the run will hold on its device at its peak.
  double memory_estimate() const { return memory_estimate_; }

 protected:
  Task(const RunSettings& settings, const Ranks& ranks);

 private:
  const Ranks& ranks_;
  double memory_estimate_;
};

/// Whether the vocabulary, or the images' format, is the state's own or is to be fitted to the data.
enum class Encoding : std::uint8_t { keep, fit };

/// Reads the data, completes the state from it, and makes a model from the seed. Refuses data that does
/// not match the state's fingerprint, if it has one, and a run that would not fit in memory.
std::unique_ptr<Task> make_task(RunState& state, Encoding encoding, Seed seed, const Ranks& ranks);

/// The fingerprint that a run of these settings would have. Downloads a missing corpus, and refuses data that
/// such a run would.
std::string data_fingerprint(const RunSettings& settings);

}  // namespace gyre::lab
