#include <gtest/gtest.h>
#include <cmath>
#include <numbers>

#include "model/rotary_spec.h"

namespace lockstep::test {
namespace {

/// Unscaled, the frequencies are 1, 0.1, 0.01 and 0.001 radians: 31.8, 3.18, 0.318 and 0.0318 turns in 200 positions.
RotarySpec scaled_by(const RotaryScaling& scaling) { return {8, 10000, scaling}; }

void expect_radians(const RotarySpec& spec, int64_t length, const std::vector<double>& expected) {
  const std::vector<double> turns = spec.frequencies(length);
  ASSERT_EQ(turns.size(), expected.size());
  for (size_t i = 0; i < turns.size(); ++i)
    EXPECT_NEAR(turns[i] * 2 * std::numbers::pi / expected[i], 1, 1e-12) << "pair " << i;
}

TEST(RotaryScaling, SlowsAllFrequenciesOrTheLowOnes) {
  expect_radians(scaled_by({.factor = 8}), 9, {0.125, 0.0125, 0.00125, 0.000125});
  const double kept = (200 * 0.1 / (2 * std::numbers::pi) - 1) / 3;
  const RotarySpec llama3 = scaled_by({.factor = 8, .original_length = 200});
  expect_radians(llama3, 9, {1, kept * 0.1 + (1 - kept) * 0.0125, 0.00125, 0.000125});
  EXPECT_EQ(llama3.amplitude(), 1);
}

TEST(RotaryScaling, YarnRampsByTheChannel) {
  // 32 turns fall at pair -0.002 and one turn at pair 1.503, so the ramp runs from 0 to 2.
  RotarySpec yarn = scaled_by({.type = RopeType::yarn, .factor = 4, .original_length = 200});
  expect_radians(yarn, 9, {1, (0.1 + 0.025) / 2, 0.0025, 0.00025});
  EXPECT_NEAR(yarn.amplitude(), 1.13862943611, 1e-10);

  yarn.scaling.truncates = false;
  const double slowed = 1 / std::log10(200 / (2 * std::numbers::pi));
  expect_radians(yarn, 9, {1, 0.1 - slowed * 0.075, 0.0025, 0.00025});
}

TEST(RotaryScaling, LongRopeGoesByTheLength) {
  const RotarySpec spec = scaled_by({.type = RopeType::longrope,
                                     .factor = 4,
                                     .original_length = 16,
                                     .short_factors = {1, 1, 2, 2},
                                     .long_factors = {1, 2, 4, 8}});
  expect_radians(spec, 16, {1, 0.1, 0.005, 0.0005});
  expect_radians(spec, 17, {1, 0.05, 0.0025, 0.000125});
  EXPECT_NEAR(spec.amplitude(), std::sqrt(1.5), 1e-12);
}

}  // namespace
}  // namespace lockstep::test
