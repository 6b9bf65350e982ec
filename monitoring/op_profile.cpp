#include "monitoring/op_profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>

namespace lockstep {
namespace {

/// Names a GEMM by the role that its transpositions have in a linear layer. One with a small dimension is "thin".
std::string_view matmul_role(const ops::Matmul& op) {
  constexpr int64_t kThin = 64;
  if (std::min({op.out.rows(), op.out.cols(), op.depth()}) <= kThin) return "matmul, thin";
  if (op.transpose_a) return "matmul, weight gradient";
  return op.transpose_b ? "matmul, forward" : "matmul, input gradient";
}

/// The operand whose size mostly determines an op's time. An op without one, such as the clip factor's, gets an empty
/// tensor.
template <class Kind>
Tensor main_operand(const Kind& op) {
  if constexpr (requires { op.shard; })
    return op.shard.logits;
  else if constexpr (requires { op.gradients; })
    return op.gradients;
  else if constexpr (requires { op.in; })
    return op.in;
  else if constexpr (requires { op.x; })
    return op.x;
  else if constexpr (requires { op.d_out; })
    return op.d_out;
  else if constexpr (requires { op.out; })
    return op.out;
  else
    return {};
}

std::string shape_of(const Op& op) {
  if (const auto* matmul = std::get_if<ops::Matmul>(&op)) {
    return fmt::format("{} m={} n={} k={}", name_of(matmul->a.dtype()), matmul->out.rows(), matmul->out.cols(),
                       matmul->depth());
  }
  if (const ops::Attention* attention = attention_of(op)) {
    return fmt::format("{} {}x{} tokens, {}/{} heads of {}", name_of(attention->q.dtype()), attention->sequences(),
                       attention->seq_length, attention->heads(), attention->kv_heads(), attention->head_size);
  }
  const Tensor operand = std::visit([](const auto& kind) { return main_operand(kind); }, op);
  return operand ? fmt::format("{} {}x{}", name_of(operand.dtype()), operand.rows(), operand.cols()) : "";
}

}  // namespace

void OpProfile::add(const Op& op, double seconds) {
  const auto* matmul = std::get_if<ops::Matmul>(&op);
  const std::string kind(matmul != nullptr ? matmul_role(*matmul) : name_of(op));
  for (Total* total : {&by_kind_[kind], &by_shape_[fmt::format("{:<24} {}", kind, shape_of(op))]}) {
    ++total->calls;
    total->seconds += seconds;
    if (matmul != nullptr)
      total->flops += 2 * static_cast<double>(matmul->out.size()) * static_cast<double>(matmul->depth());
  }
}

std::vector<std::string> OpProfile::lines(int64_t steps, double seconds) const {
  Totals kinds = by_kind_;
  Total& rest = kinds["outside ops"] = {.seconds = seconds};
  for (const auto& [name, total] : by_kind_) rest.seconds -= total.seconds;

  std::vector<std::string> lines = table("op", kinds, steps, seconds);
  std::ranges::move(table("op and shape", by_shape_, steps, seconds), std::back_inserter(lines));
  return lines;
}

std::vector<std::string> OpProfile::table(std::string_view title, const Totals& totals, int64_t steps, double seconds) {
  std::vector<std::pair<std::string, Total>> rows(totals.begin(), totals.end());
  std::ranges::sort(rows, std::greater(), [](const auto& row) { return row.second.seconds; });
  size_t width = 24;
  for (const auto& [name, total] : rows) width = std::max(width, name.size());

  std::vector<std::string> lines = {
      fmt::format("{:<{}} {:>6} {:>9} {:>6} {:>8}", title, width, "calls", "ms", "share", "GFLOP/s")};
  for (const auto& [name, total] : rows) {
    lines.push_back(fmt::format("{:<{}} {:>6} {:>9.2f} {:>5.1f}%", name, width, total.calls / steps,
                                1e3 * total.seconds / static_cast<double>(steps), 100 * total.seconds / seconds));
    if (total.flops > 0) lines.back() += fmt::format(" {:>8.0f}", total.flops / total.seconds / 1e9);
  }
  return lines;
}

}  // namespace lockstep
