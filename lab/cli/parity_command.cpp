#include <algorithm>

#include "core/error.hpp"
#include "lab/cli/commands.hpp"
#include "lab/support/terminal.hpp"
#include "lab/tools/parity.hpp"

namespace gyre::lab {
namespace {

using kernels::parity::Finding;

/// A row for each check and precision, and a column of errors for each backend.
Table table_of(const std::vector<Finding>& findings, const std::vector<const kernels::Backend*>& backends) {
  Table table{{"check", "precision", "cases"}};
  for (const kernels::Backend* backend : backends) table[0].emplace_back(backend->name);
  for (const Finding& finding : findings) {
    const std::string precision(name_of(finding.precision));
    auto row = std::ranges::find_if(
        table, [&](const auto& cells) { return cells[0] == finding.kernel && cells[1] == precision; });
    if (row == table.end()) {
      row = table.insert(row, {finding.kernel, precision, std::to_string(finding.cases)});
      row->resize(table[0].size());
    }
    (*row)[std::ranges::find(table[0], finding.backend) - table[0].begin()] =
        fmt::format("{:.0e} {} {:.0e}", finding.error, finding.passed() ? '<' : '>', finding.tolerance);
  }
  return table;
}

/// A GPU joins whenever there is one. Returns why there is none, or else nothing.
std::string add_gpu(std::vector<const kernels::Backend*>& backends) {
  try {
    backends.push_back(&kernels::on(Device::cuda));
    return {};
  } catch (const InputError& missing) {
    return missing.what();
  }
}

Outcome run_parity(const Arguments& arguments) {
  std::vector<DType> precisions{DType::f32, DType::bf16, DType::i8};
  if (arguments.text("precision") != "auto") precisions = {arguments.precision()};
  const Index steps = arguments.integer("steps", 1, 20);
  std::vector<const kernels::Backend*> backends = kernels::cpu_backends();
  if (arguments.device() == Device::cuda) backends = {&kernels::on(Device::cpu)};
  const bool only_cpu = arguments.has("device") && arguments.device() == Device::cpu;
  const std::string left_out = only_cpu ? "" : add_gpu(backends);
  if (!left_out.empty()) tell("no GPU is checked: " + left_out);

  std::vector<Finding> findings = compare_kernels(backends, precisions);
  std::ranges::move(compare_training(backends, precisions, steps), std::back_inserter(findings));

  std::vector<JsonObject> checks;
  std::string misses;
  for (const Finding& finding : findings) {
    checks.push_back(JsonObject()
                         .add("backend", finding.backend)
                         .add("check", finding.kernel)
                         .add("precision", name_of(finding.precision))
                         .add("cases", finding.cases)
                         .add("worst_case", finding.worst_case)
                         .add("error", finding.error)
                         .add("tolerance", finding.tolerance)
                         .add("passed", finding.passed()));
    if (!finding.passed()) {
      misses += fmt::format("MISS: {} on {} in {}: {}\n", finding.kernel, finding.backend,
                            name_of(finding.precision), finding.worst_case);
    }
  }
  return {JsonObject().add("passed", misses.empty()).add("checks", checks),
          fmt::format("Each worst error against the reference kernels, beside its tolerance:\n\n{}\n{}",
                      format_table(table_of(findings, backends)),
                      misses.empty() ? fmt::format("All {} checks passed.\n", findings.size()) : misses),
          misses.empty() ? 0 : 1};
}

}  // namespace

Command parity_command() {
  return {.name = "parity",
          .summary = "Check every kernel, and whole training steps, against the reference kernels",
          .options = {{"steps", "N", "training steps of each optimizer, at most 20", "20"}},
          .run = run_parity,
          .trains = true};
}

}  // namespace gyre::lab
