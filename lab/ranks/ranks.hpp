#pragma once

#include <string>
#include <vector>

#include "core/function_ref.hpp"
#include "optim/peers.hpp"

namespace gyre::lab {

/// One rank's run of a list's items. Runs differ by at most one item, and may be empty.
struct Share {
  Index rank = 0, ranks = 1;

  Index first(Index items) const { return items * rank / ranks; }
  Index size(Index items) const { return items * (rank + 1) / ranks - first(items); }
  template <class T>
  std::span<const T> of(const std::vector<T>& items) const {
    return std::span(items).subspan(first(std::ssize(items)), size(std::ssize(items)));
  }
};

/// Marks an exception that every rank has thrown. After any other, the rest may be waiting for this rank.
class CommonFailure {};

/// The processes of one run. This class itself is a process alone. All ranks make each call together.
class Ranks : public optim::Peers {
 public:
  static const Ranks& alone();

  int rank() const override { return 0; }
  int count() const override { return 1; }
  /// How many of them run on this rank's machine.
  virtual int count_on_node() const { return 1; }
  Share share() const { return {rank(), count()}; }
  /// As in "rank 3 on node07".
  std::string name() const;

  /// Prepares for tensors on that device.
  virtual void connect(Device /*device*/) const {}
  void reduce(const Tensor& /*tensor*/, Reduction /*reduction*/) const override {}
  void sum_at_owners(std::span<const optim::Owned> /*tensors*/) const override {}
  void copy_from_owners(std::span<const optim::Owned> /*tensors*/) const override {}

  /// Every rank's bytes, in the ranks' order.
  virtual std::vector<std::string> gather(std::string_view own) const { return {std::string(own)}; }
  /// Both have the same bits on every rank.
  double sum(double own) const;
  double largest(double own) const;

  /// Runs work that makes no call to the other ranks. If it throws on any, all throw what the lowest of them
  /// did, as a CommonFailure.
  void agree(FunctionRef<void()> work) const;
  /// The same for work of rank 0 alone.
  void on_first(FunctionRef<void()> work) const;

  /// Ends every rank, for one that has failed by itself.
  virtual void abort(int /*exit_status*/) const {}

 private:
  std::vector<double> gather_numbers(double own) const;
};

}  // namespace gyre::lab
