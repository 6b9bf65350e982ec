#include "core/cpu/cpu_backend.h"
#include "monitoring/monitors/fingerprints.h"
#include "monitoring/monitors/spectrum.h"
#include "monitoring/monitors/spike_detector.h"
#include "tests/support/numbers.h"

namespace lockstep::test {
namespace {

TEST(Spectrum, OfATallAndAWideChange) {
  // Three orthogonal columns of ±1, of which the first is tripled and the second doubled.
  HostMatrix tall{600, 3};
  HostMatrix wide{3, 600, std::vector<float>(1800)};
  for (int row = 0; row < 600; ++row) {
    for (const int value : {3, row % 2 == 0 ? 2 : -2, row % 4 < 2 ? 1 : -1}) {
      wide.values[tall.values.size() % 3 * 600 + row] = static_cast<float>(value + 7);
      tall.values.push_back(static_cast<float>(value + 7));
    }
  }
  const double unit = std::sqrt(600);
  for (const HostMatrix& now : {tall, wide}) {
    const HostMatrix before{now.rows, now.cols, std::vector(1800, 7.0F)};
    EXPECT_TRUE(within(singular_values_of_change(now, before), {3 * unit, 2 * unit, unit}, 1e-12));
    EXPECT_TRUE(within(distance(now, before), std::sqrt(14) * unit, 1e-12));
  }
}

TEST(Spectrum, OfAChangeOfFactorsHasTwiceTheirRank) {
  const std::vector<double> values =
      singular_values_of_change({3, 1, {2, 0, 0}}, {1, 4, {0, 3, 0, 0}}, {3, 1, {0, 0, 1}}, {1, 4, {0, 0, 0, 4}});
  EXPECT_TRUE(within(values, {6, 4}, 1e-12));
}

TEST(Spikes, MustStandOutFromTheMeanAndFromTheScatter) {
  SpikeDetector steady;
  SpikeDetector noisy;
  for (int i = 0; i < 100; ++i) {
    EXPECT_EQ(std::isinf(steady.threshold(1.5)), i < 10);
    steady.add(2, 1.5);
    noisy.add(i % 2 == 0 ? 1 : 3, 1.5);
  }
  EXPECT_EQ(steady.threshold(1.5), 3);
  EXPECT_NEAR(noisy.threshold(1.5), 7, 0.05);
  EXPECT_TRUE(std::isinf(steady.threshold(0)));
  steady.add(1e9, 1.5);
  EXPECT_LT(steady.threshold(1.5), 3.1);
  for (int i = 0; i < 11; ++i) steady.add(100, 1.5);
  EXPECT_EQ(steady.threshold(1.5), 150);
}

TEST(Fingerprint, OfAnyTensor) {
  const std::unique_ptr<Backend> backend = make_cpu_backend(1);
  const Buffer values = backend->allocate({"test"}, DType::bf16, 2, 3);
  upload_floats(*backend, std::vector<float>{-2, 4, 99, 2, 1, 99}, values);
  EXPECT_EQ(fingerprint(*backend, "left", values.slice_cols(0, 2)).text(), "left\t[2, 2]\t-2\t4\t1.25\t5");
}

}  // namespace
}  // namespace lockstep::test
