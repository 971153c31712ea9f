#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/function_ref.hpp"
#include "core/types.hpp"

namespace gyre::lab {

/// Copies of this process that each do one job after another, and end with it. Make them before the first use
/// of threads or of a GPU, neither of which survives a fork. What they write to standard error is dropped.
class Workers {
 public:
  /// A job says how far it is through `report`, as often as it likes. The first report is passed on, and then a
  /// few each second.
  using Work = std::function<void(std::size_t job, FunctionRef<void(Index progress)> report)>;

  Workers(int count, const Work& work);
  /// Sends each SIGTERM, and waits for it.
  ~Workers();
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  bool has_idle() const;
  void start(std::size_t job);

  struct News {
    std::size_t job;
    /// Absent once the job has ended.
    std::optional<Index> progress;
    /// Empty, or what the job threw.
    std::string fault;
    /// Whether that was an InputError.
    bool is_refusal = false;
  };
  /// The first to come, or none after that time.
  std::vector<News> wait(int milliseconds);

 private:
  struct Worker {
    int process, socket;
    bool is_busy = false;
    std::size_t job = 0;
  };

  std::vector<Worker> workers_;
};

}  // namespace gyre::lab
