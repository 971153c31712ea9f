#include "kernels/cuda/polar_program.hpp"

#include <array>

#include "kernels/newton_schulz_plan.hpp"

namespace gyre::kernels::cuda::polar {
namespace {

using Program = std::vector<Instruction>;

/// What passes from one part of a program to the next.
constexpr Operand direction{Buffer::direction};

/// Has the last instruction give its result in a precision too, and returns where.
Operand last_result_in(DType precision, Program& program) {
  if (precision == DType::f32) return direction;
  return program.back().copy = {Buffer::rounded, precision};
}

/// direction ← Newton-Schulz(direction)
void iterate(Program& program, std::span<const Quintic> steps, View x, DType precision, bool normalize) {
  x.dtype = precision;
  const Operand first{Buffer::x, precision};
  if (normalize) {
    program.back().measures = true;
    program.push_back({.addend = direction, .result = first, .normalizes = true});
  } else if (program.back().a.buffer != Buffer::x && program.back().b.buffer != Buffer::x) {
    program.back().result = first;
  } else {
    program.push_back({.addend = direction, .result = first});
  }

  const auto operand = [&](Planned matrix) {
    constexpr std::array buffers{Buffer::none, Buffer::direction, Buffer::x, Buffer::next_x,
                                 Buffer::r,    Buffer::z,         Buffer::q, Buffer::spare};
    return matrix == Planned::out ? direction : Operand{buffers[static_cast<std::size_t>(matrix)], precision};
  };
  plan_newton_schulz(steps, x, [&](const PlannedProduct& product) {
    program.push_back({.source = product.a == Planned::none ? Source::nothing : Source::product,
                       .a = operand(product.a),
                       .b = operand(product.b),
                       .addend = operand(product.addend),
                       .result = operand(product.c),
                       .alpha = product.alpha,
                       .beta = product.beta,
                       .diagonal = product.diagonal});
  });
}

/// direction ← D − ½(DQᵀ + QDᵀ)Q
void project(Program& program, const Operand& basis) {
  const Operand rounded = last_result_in(basis.dtype, program), stretch{Buffer::r, basis.dtype};
  program.push_back({.source = Source::both_ways, .a = rounded, .b = basis, .result = stretch});
  program.push_back({.source = Source::product,
                     .a = stretch,
                     .b = basis,
                     .addend = direction,
                     .result = direction,
                     .alpha = -0.5F});
}

Program ending_in(Sink sink, Program program) {
  program.back().sink = sink;
  program.back().result = {};
  return program;
}

}  // namespace

std::vector<Instruction> program_of(const FusedStep& step) {
  const View x = step.weight.wide();
  const Instruction gradient{.source = Source::gradient, .result = direction};
  if (step.rule == FusedStep::Rule::muon) {
    Program program{gradient};
    iterate(program, step.steps, x, step.precision, step.normalize);
    return ending_in(Sink::descent, std::move(program));
  }

  const Frame& frame = step.frame;
  const Operand basis{Buffer::basis, frame.tangent_precision};
  Program program{{.source = Source::basis, .result = basis}, gradient};
  project(program, basis);
  iterate(program, step.steps, x, step.precision, step.normalize);
  project(program, basis);
  program.push_back(
      {.source = Source::turned_frame, .addend = direction, .result = direction, .beta = -frame.turn});
  for (int round = 0; round <= frame.long_rounds; ++round) {
    iterate(program, frame.retraction, x, DType::f32, /*normalize=*/round == 0 && frame.long_rounds > 0);
  }
  return ending_in(Sink::frame, std::move(program));
}

}  // namespace gyre::kernels::cuda::polar
