#include "tests/support/same_bits.h"

#include <bit>
#include <cmath>

#include "training/checkpoint/digest.h"

namespace lockstep::test {
namespace {

std::vector<uint64_t> bits_of(const std::vector<double>& values) {
  std::vector<uint64_t> bits;
  bits.reserve(values.size());
  for (const double value : values) bits.push_back(std::bit_cast<uint64_t>(std::isnan(value) ? double{NAN} : value));
  return bits;
}

std::vector<double> numbers_in(const StepResult& result) {
  std::vector numbers = {result.loss,
                         result.grad_norm,
                         result.param_norm,
                         result.loss_scale,
                         result.routing.balance_loss,
                         result.routing.z_loss,
                         static_cast<double>(result.num_zeros),
                         result.applied ? 1.0 : 0.0};
  for (const Metric& metric : result.objective_metrics) numbers.push_back(metric.number().value_or(NAN));
  return numbers;
}

}  // namespace

void expect_the_same_steps(Rig& actual, Rig& expected, Range steps) {
  for (int64_t step = steps.begin; step < steps.end; ++step) {
    const BatchTotals totals = expected.trainer().compute_gradients(expected.batches(step), step);
    actual.trainer().compute_gradients(actual.batches(step), step);
    NamedTensors gradients = actual.gradients();
    for (const auto& [name, values] : expected.gradients())
      EXPECT_TRUE(bits_of(gradients[name]) == bits_of(values)) << "the gradient of " << name << " at step " << step;
    EXPECT_EQ(bits_of(numbers_in(actual.trainer().apply_update(totals, step))),
              bits_of(numbers_in(expected.trainer().apply_update(totals, step))))
        << step;
  }
  EXPECT_TRUE(actual.state() == expected.state());
  EXPECT_EQ(checksum_state(actual.trainer(), actual.world()).digest(),
            checksum_state(expected.trainer(), expected.world()).digest());
  const int64_t step = steps.end;
  EXPECT_EQ(actual.evaluate(actual.batches(step)).sums.loss, expected.evaluate(expected.batches(step)).sums.loss);
}

}  // namespace lockstep::test
