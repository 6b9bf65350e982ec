// The ops on the residual: bias, dropout and add, the norms, and the gradient of a bias. Each thread takes a range of
// rows; RowSums divides the ops that also sum down the columns.
#include <cmath>

#include "core/cpu/fp8.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/residual.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/row_sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

/// One row's dropout factors, a vector at a time. It draws whole groups of Dropout::kGroup ahead, since a vector may be
/// narrower or wider than a group.
class DropoutFactors {
 public:
  LOCKSTEP_ELEMENT DropoutFactors(const Dropout& dropout, int64_t row) : dropout_(dropout), row_(row) {}

  /// Must be called for the row's vectors in order.
  LOCKSTEP_ELEMENT Real next(Lanes at) {
    if (at.first % kWindow == 0) {
      for (int64_t i = 0; i < kWindow; i += Dropout::kGroup) {
        dropout_.channel_factors(row_, at.first + i, factors_ + i);
      }
    }
    return load(factors_ + at.first % kWindow);
  }

 private:
  static constexpr int64_t kWindow = std::max<int64_t>(kLanes, Dropout::kGroup);
  const Dropout& dropout_;
  int64_t row_;
  float factors_[kWindow] = {};
};

LOCKSTEP_ELEMENT void add_row(const ops::BiasDropoutAdd& op, int64_t row) {
  const Row in(op.in, row);
  const Row bias(op.bias);
  const Row residual(op.residual, row);
  const Row out(op.out, row);
  const bool drops = op.dropout.active();
  const Real scale = op.scale;
  DropoutFactors factors(op.dropout, op.runs.place_of(row));
  for_each_vector(op.in.cols(), [&](Lanes at) HWY_ATTR {
    Real value = bias ? in[at] + bias[at] : in[at];
    if (drops) value = value * factors.next(at);
    out.set(at, residual ? mul_add(value, scale, residual[at]) : value * scale);
  });
}

void bias_dropout_add(const ops::BiasDropoutAdd& op, const Tensor& /*workspace*/) {
  for_each_row(op.in, [&](int64_t row) HWY_ATTR { add_row(op, row); });
}

void norm(const ops::Norm& op, const Tensor& workspace) {
  const int64_t width = op.x.cols();
  const Tensor result = values_to_cast(op.out, op.x.rows(), width, workspace);
  for_each_row(op.x, [&](int64_t row) HWY_ATTR {
    if (op.add.in) add_row(op.add, row);
    const Row x(op.x, row);

    // The variance comes from a second pass, in cache, because E[x²] − E[x]² cancels when the mean is large.
    const auto average = [&](const auto& term) HWY_ATTR {
      return static_cast<float>(long_sum(width, term) / static_cast<double>(width));
    };
    const float mean = op.kind == ops::NormKind::layernorm ? average([&](Lanes at) HWY_ATTR { return x[at]; }) : 0.0F;
    const float variance = average([&](Lanes at) HWY_ATTR { return (x[at] - mean) * (x[at] - mean); });
    const float scale = 1.0F / std::sqrt(variance + op.epsilon);
    op.stats.data<float>(row)[0] = mean;
    op.stats.data<float>(row)[1] = scale;

    const Row gain(op.gain);
    const Row bias(op.bias);
    const Row out(result, row);
    const Real offset = op.gain_offset;
    for_each_vector(width, [&](Lanes at) HWY_ATTR {
      out.set(at, mul_add((x[at] - mean) * scale, gain[at] + offset, bias ? bias[at] : Real()));
    });
  });
  if (op.cast) run(ops::Quantize{result, op.cast}, {});
}

/// The width of a row of partial sums: the gain's gradient, the bias's, and then the fused SumRows' if there is one.
int64_t sums_width(const ops::NormBackward& op) { return (op.sum.in ? 3 : 2) * op.x.cols(); }

void norm_backward(const ops::NormBackward& op, const Tensor& workspace) {
  const int64_t width = op.x.cols();
  const RowSums sums(op.x, sums_width(op), workspace);
  sums.collect([&](int64_t row, Row partial) HWY_ATTR {
    const float mean = op.stats.data<float>(row)[0];
    const float scale = op.stats.data<float>(row)[1];
    const Row x(op.x, row);
    const Row gain(op.gain);
    const Row d_out(op.d_out, row);
    const Real offset = op.gain_offset;
    const bool has_bias = static_cast<bool>(op.d_bias);

    LaneSums sum;
    LaneSums dot;
    for_each_vector(width, [&](Lanes at) HWY_ATTR {
      const Real d = d_out[at];
      const Real d_gain = d * ((x[at] - mean) * scale);
      sum.add_product(d, gain[at] + offset);
      dot.add_product(d_gain, gain[at] + offset);
      partial.add(at, d_gain);
      if (has_bias) partial.add(at + width, d);
    });
    const float shift = op.kind == ops::NormKind::layernorm ? sum.total() / static_cast<float>(width) : 0.0F;
    const float slope = dot.total() / static_cast<float>(width) * scale;

    const Row d_residual(op.d_residual, row);
    const Row d_x(op.d_x, row);
    const Row summed(op.sum.in, row);
    for_each_vector(width, [&](Lanes at) HWY_ATTR {
      const Real d = mul_add(x[at] - mean, -slope, mul_add(d_out[at], gain[at] + offset, -shift)) * scale;
      d_x.set(at, d_residual ? d + d_residual[at] : d);
      if (summed) partial.add(at + 2 * width, summed[at]);
    });
  });
  if (op.d_gain) sums.add_to(op.d_gain);
  if (op.d_bias) sums.add_to(op.d_bias, width);
  if (op.sum.in) sums.add_to(op.sum.out, 2 * width);
}

void sum_rows(const ops::SumRows& op, const Tensor& workspace) {
  const RowSums sums(op.in, op.in.cols(), workspace);
  sums.collect([&](int64_t row, Row partial) HWY_ATTR {
    const Row in(op.in, row);
    for_each_vector(op.in.cols(), [&](Lanes at) HWY_ATTR { partial.add(at, in[at]); });
  });
  sums.add_to(op.out);
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {

LOCKSTEP_DISPATCH(ops::BiasDropoutAdd, bias_dropout_add)
LOCKSTEP_DISPATCH(ops::Norm, norm)
LOCKSTEP_DISPATCH(ops::NormBackward, norm_backward)
LOCKSTEP_DISPATCH(ops::SumRows, sum_rows)

int64_t workspace_bytes(const ops::Norm& op) { return bytes_to_cast(op.out, op.x.rows(), op.x.cols()); }
int64_t workspace_bytes(const ops::NormBackward& op) {
  return HWY_NAMESPACE::RowSums::bytes(op.x, HWY_NAMESPACE::sums_width(op));
}
int64_t workspace_bytes(const ops::SumRows& op) { return HWY_NAMESPACE::RowSums::bytes(op.in, op.in.cols()); }

}  // namespace lockstep::cpu
#endif
