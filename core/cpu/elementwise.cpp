// Element-wise ops: type conversion, activations, the soft cap, RoPE and attention sinks.
// Each thread takes a range of rows.
#include <algorithm>

#include "core/cpu/fp8.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/row_sums-inl.h"
#include "core/ops/scalar_math.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

void convert(const ops::Convert& op, const Tensor& /*workspace*/) {
  // Flat buffers are one long row, so the threads share pieces of rows.
  constexpr int64_t kPiece = 16384;
  const int64_t pieces = ceil_div(op.in.cols(), kPiece);
  parallel_for(op.in.rows() * pieces, std::min(op.in.cols(), kPiece), [&](Range part) HWY_ATTR {
    for (int64_t piece = part.begin; piece < part.end; ++piece) {
      const int64_t row = piece / pieces;
      const int64_t first = piece % pieces * kPiece;
      const int64_t count = std::min(kPiece, op.in.cols() - first);
      if (op.in.dtype() == op.out.dtype()) {  // a trip through fp32 would rewrite the bits of a NaN
        const int64_t size = size_of(op.in.dtype());
        std::memmove(op.out.data(row) + first * size, op.in.data(row) + first * size, count * size);
        continue;
      }
      const Row in(op.in, row);
      const Row out(op.out, row);
      for_each_vector(count, [&](Lanes at) HWY_ATTR { out.set(at + first, in[at + first]); });
    }
  });
}

void activation(const ops::Activation& op, const Tensor& workspace) {
  const int64_t width = op.width();
  const Tensor result = values_to_cast(op.out, op.in.rows(), width, workspace);
  for_each_row(op.in, [&](int64_t row) HWY_ATTR {
    const Row in(op.in, row);
    const Row out(result, row);
    const ops::ActivationKind kind = op.kind;
    if (ops::is_gated(kind)) {
      for_each_vector(width, [&](Lanes at) HWY_ATTR { out.set(at, gated(kind, in[at], in[at + width])); });
    } else {
      for_each_vector(width, [&](Lanes at) HWY_ATTR { out.set(at, ungated(kind, in[at])); });
    }
  });
  if (op.cast) run(ops::Quantize{result, op.cast}, {});
}

/// One row of the backward pass. With `kSums` it also adds the row, as rounded, to `sums` for the bias gradient. That
/// is done in the same loop, where its cost hides behind the exponentials.
template <bool kSums>
LOCKSTEP_ELEMENT void activation_backward_row(const ops::ActivationBackward& op, int64_t row, Row d_in, Row sums) {
  const int64_t width = op.d_out.cols();
  const Row in(op.in, row);
  const Row d_out(op.d_out, row);
  const auto put = [&](Lanes at, Real gradient) HWY_ATTR __attribute__((always_inline)) {
    d_in.set(at, gradient);
    if constexpr (kSums) sums.add(at, d_in[at]);
  };
  const ops::ActivationKind kind = op.kind;
  if (!ops::is_gated(kind)) {
    for_each_vector(width, [&](Lanes at) HWY_ATTR { put(at, d_out[at] * ungated_slope(kind, in[at])); });
    return;
  }
  for_each_vector(width, [&](Lanes at) HWY_ATTR {
    const RealPair gradients = gated_gradients(kind, in[at], in[at + width], d_out[at]);
    put(at, gradients.first);
    put(at + width, gradients.second);
  });
}

void activation_backward(const ops::ActivationBackward& op, const Tensor& workspace) {
  const Tensor result = values_to_cast(op.d_in, op.in.rows(), op.in.cols(), workspace);
  if (op.d_bias) {
    const int64_t taken = bytes_to_cast(op.d_in, op.in.rows(), op.in.cols());
    const RowSums sums(op.in, op.in.cols(), workspace.slice_cols(taken, workspace.cols() - taken));
    sums.collect([&](int64_t row, Row partial)
                     HWY_ATTR { activation_backward_row<true>(op, row, Row(result, row), partial); });
    sums.add_to(op.d_bias);
  } else {
    for_each_row(
        op.in, [&](int64_t row) HWY_ATTR { activation_backward_row<false>(op, row, Row(result, row), Row(nullptr)); });
  }
  if (op.cast) run(ops::Quantize{result, op.cast}, {});
}

void soft_cap(const ops::SoftCap& op, const Tensor& /*workspace*/) {
  for_each_row(op.in, [&](int64_t row) HWY_ATTR {
    const Row in(op.in, row);
    const Row d_out(op.d_out, row);
    const Row out(op.out, row);
    const Real cap = op.cap;
    for_each_vector(op.in.cols(), [&](Lanes at) HWY_ATTR {
      const Real share = tanh_of(in[at] / cap);
      out.set(at, d_out ? d_out[at] * soft_cap_slope(share) : share * cap);
    });
  });
}

void rotary(const ops::Rotary& op, const Tensor& /*workspace*/) {
  const int64_t pairs = op.table.cols() / 2;
  const float direction = op.inverse ? -1.0F : 1.0F;
  for_each_row(op.x, [&](int64_t row) HWY_ATTR {
    const Row x(op.x, row);
    const Row table(op.table, op.positions.data<int32_t>()[row]);
    for_each_vector(pairs, [&](Lanes at) HWY_ATTR {
      const Real cosine = table[at];
      const Real sine = table[at + pairs] * direction;
      for (int64_t head = 0; head < op.x.cols(); head += op.head_size) {
        const RealPair turned = rotate({x[at + head], x[at + head + pairs]}, cosine, sine);
        x.set(at + head, turned.first);
        x.set(at + head + pairs, turned.second);
      }
    });
  });
}

void attention_sinks(const ops::AttentionSinks& op, const Tensor& /*workspace*/) {
  const int64_t size = op.head_size();
  for_each_row(op.out, [&](int64_t token) HWY_ATTR {
    const Row out(op.out, token);
    const Row d_out(op.d_out, token);
    for (int64_t head = 0; head < op.sinks.cols(); ++head) {
      const double sink = hn::GetLane(Row(op.sinks)[{head, 1}].raw);
      float& lse = op.lse.data<float>(token)[head];
      const int64_t first = head * size;
      if (d_out) {
        const double product = long_sum(size, [&](Lanes at) HWY_ATTR { return d_out[at + first] * out[at + first]; });
        op.terms.data<float>(token)[head] = static_cast<float>(-portable::exp(sink - lse) * product);
        continue;
      }
      const double with_sink = ops::log_add_exp(lse, sink);
      const Real kept = static_cast<float>(portable::exp(lse - with_sink));
      for_each_vector(size, [&](Lanes at) HWY_ATTR { out.set(at + first, out[at + first] * kept); });
      lse = static_cast<float>(with_sink);
    }
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::Convert, convert)
LOCKSTEP_DISPATCH(ops::Activation, activation)
LOCKSTEP_DISPATCH(ops::ActivationBackward, activation_backward)
LOCKSTEP_DISPATCH(ops::SoftCap, soft_cap)
LOCKSTEP_DISPATCH(ops::Rotary, rotary)
LOCKSTEP_DISPATCH(ops::AttentionSinks, attention_sinks)

int64_t workspace_bytes(const ops::Activation& op) { return bytes_to_cast(op.out, op.in.rows(), op.width()); }
int64_t workspace_bytes(const ops::ActivationBackward& op) {
  return bytes_to_cast(op.d_in, op.in.rows(), op.in.cols()) +
         (op.d_bias ? HWY_NAMESPACE::RowSums::bytes(op.in, op.in.cols()) : 0);
}

}  // namespace lockstep::cpu
#endif
