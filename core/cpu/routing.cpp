// The choice of experts, and its bookkeeping.
#include <algorithm>
#include <numeric>

#include "core/cpu/kernels.h"
#include "core/cpu/threads.h"
#include "core/ops/routing_math.h"

namespace lockstep::cpu {
namespace {

template <class Router>
void route_each_token(const Tensor& logits, const Router& router) {
  constexpr int64_t kCostOfALogit = 32;  // in the elements of a vector kernel
  parallel_for(logits.rows(), logits.cols() * kCostOfALogit, [&](Range tokens) {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) router(token);
  });
}

}  // namespace

void run(const ops::Route& op, const Tensor& /*workspace*/) { route_each_token(op.logits, ops::TokenRouter(op)); }

void run(const ops::RouteBackward& op, const Tensor& /*workspace*/) {
  route_each_token(op.d_logits, ops::TokenRouterBackward(op));
}

void run(const ops::CountChoices& op, const Tensor& /*workspace*/) {
  for (int64_t token = 0; token < op.experts.rows(); ++token) {
    const int32_t sample = op.samples.data<int32_t>()[token];
    if (sample < 0) continue;
    auto* counts = op.counts.data<int64_t>(op.counts.rows() > 1 ? sample : 0);
    for (int64_t k = 0; k < op.experts.cols(); ++k) ++counts[op.experts.data<int32_t>(token)[k]];
  }
}

/// A counting sort. The offsets first become the pieces' ends, and the choices are then placed from the last one back.
void run(const ops::SortByExpert& op, const Tensor& /*workspace*/) {
  const auto* experts = op.experts.data<int32_t>();
  auto* offsets = op.offsets.data<int32_t>();
  const int64_t leaves = op.leaf_count();
  const auto for_each_choice = [&](const auto& visit) {
    for (int64_t leaf = leaves - 1; leaf >= 0; --leaf) {
      const Range tokens = op.leaves.at(leaf, op.experts.rows());
      for (int64_t i = tokens.end * op.experts.cols() - 1; i >= tokens.begin * op.experts.cols(); --i)
        visit(i, offsets[experts[i] * leaves + leaf]);
    }
  };
  std::fill_n(offsets, op.offsets.cols(), 0);
  for_each_choice([](int64_t /*choice*/, int32_t& count) { ++count; });
  std::partial_sum(offsets, offsets + op.offsets.cols(), offsets);
  for_each_choice([&](int64_t choice, int32_t& end) { op.rows.data<int32_t>()[choice] = --end; });
}

}  // namespace lockstep::cpu
