#pragma once

#include <gtest/gtest.h>

#include <string_view>
#include <vector>

#include "kernels/parity/parity.hpp"

// The CUDA tests are linked twice: into test_cuda_twin with on_twin.cpp, and into test_cuda with on_gpu.cpp.

namespace gyre::test {

/// For a fixture's SetUp.
void skip_without_gpu();

class Cuda : public testing::Test {
 protected:
  void SetUp() override { skip_without_gpu(); }
};

/// Runs `body` on each kind of card that the twin plays, each with another order of warps. A GPU runs it once.
void on_each_card(const std::function<void()>& body);

/// The same with three multiprocessors on each card, which modest shapes fill.
void on_small_cards(const std::function<void()>& body);

/// Runs `body` in each order of warps, on one card. A GPU runs it as often, in whatever order it likes.
void in_each_order(const std::function<void()>& body);

/// Runs `body` once. The twin plays an H100 with so few multiprocessors that it is soon filled.
void on_one_card(const std::function<void()>& body);

std::vector<kernels::parity::Case> cases_of(
    std::string_view kernel, std::vector<kernels::parity::Case> cases = kernels::parity::all_cases());

/// Compares the CUDA backend with the oracle.
void expect_parity(const std::vector<kernels::parity::Case>& cases,
                   const kernels::Backend& oracle = kernels::reference_backend());

}  // namespace gyre::test
