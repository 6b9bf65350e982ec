#include "monitoring/op_profile.h"

#include <fmt/format.h>

#include <algorithm>

namespace lockstep {
namespace {

/// By the part that each form plays in a linear layer.
std::string_view name_of_form(const ops::Matmul& op) {
  constexpr int64_t kThin = 64;
  if (std::min({op.out.rows(), op.out.cols(), op.depth()}) <= kThin) return "matmul, thin";
  if (op.transpose_a) return "matmul, weight gradient";
  return op.transpose_b ? "matmul, forward" : "matmul, input gradient";
}

}  // namespace

void OpProfile::add(const Op& op, double seconds) {
  const auto* product = std::get_if<ops::Matmul>(&op);
  Total& total = totals_[product != nullptr ? name_of_form(*product) : name_of(op)];
  ++total.calls;
  total.seconds += seconds;
  if (product != nullptr)
    total.flops += 2 * static_cast<double>(product->out.size()) * static_cast<double>(product->depth());
}

std::vector<std::string> OpProfile::lines(int64_t steps, double seconds) const {
  std::vector<std::pair<std::string_view, Total>> rows(totals_.begin(), totals_.end());
  Total rest{.seconds = seconds};
  for (const auto& [name, total] : rows) rest.seconds -= total.seconds;
  rows.emplace_back("outside ops", rest);
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });

  std::vector<std::string> lines = {
      fmt::format("{:<24} {:>6} {:>9} {:>6} {:>8}", "op", "calls", "ms", "share", "GFLOP/s")};
  for (const auto& [name, total] : rows) {
    lines.push_back(fmt::format("{:<24} {:>6} {:>9.2f} {:>5.1f}%", name, total.calls / steps,
                                1e3 * total.seconds / static_cast<double>(steps), 100 * total.seconds / seconds));
    if (total.flops > 0) lines.back() += fmt::format(" {:>8.0f}", total.flops / total.seconds / 1e9);
  }
  return lines;
}

}  // namespace lockstep
