#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <set>
#include <utility>

#include "core/ops/scalar_math.h"
#include "tests/core/ops/op_test.h"

namespace lockstep::test {
namespace {

// A matrix of three chunks, an empty shard, a copy that does not count, a vector, a matrix of two chunks for Muon and a
// frozen one; with gaps in between. Their state lies elsewhere than they do.
constexpr int64_t kSize = 57000;
constexpr int64_t kChunks = 8;
constexpr std::array<ops::Segment, 6> kSegments = {
    {{0, 40001, 0, 1, 8, 200, {.weight_decay = 0.25}},
     {40001, 0, 3, 1, 0, 0, {}},
     {40003, 50, 3, 0, 40011, 3, {.lr_scale = 0.5, .weight_decay = 0.5}},
     {40100, 77, 4, 1, 40064, 64, {}},
     {40200, 16400, 5, 1, 40150, 0, {3, 0.125, 0.75, ops::UpdateMethod::muon}},
     {56700, 33, 7, 1, 0, 0, {.method = ops::UpdateMethod::frozen}}}};

bool is_in_the_norm(const ops::Segment& segment) { return segment.counts != 0 && segment.rule.has_mean(); }

template <class Visit>
void for_each_element(const Visit& visit) {
  for (const ops::Segment& segment : kSegments) {
    for (int64_t i = segment.offset; i < segment.offset + segment.size; ++i) visit(segment, i);
  }
}

struct Table {
  Buffer rows;
  explicit Table(Backend& backend)
      : rows(backend.allocate({"test"}, DType::int64, kSegments.size(), ops::Segment::kFields)) {
    backend.upload(kSegments.data(), rows);
  }
  ops::SegmentTable segments() const { return {rows, kChunks}; }
};

double reference_norm(const Matrix& gradients, double p) {
  double max = 0;
  long double sum = 0;
  for_each_element([&](const ops::Segment& segment, int64_t i) {
    if (is_in_the_norm(segment)) max = std::max(max, std::abs(gradients(0, i)));
  });
  for_each_element([&](const ops::Segment& segment, int64_t i) {
    if (is_in_the_norm(segment)) sum += std::pow(std::abs(gradients(0, i)) / max, p);
  });
  return std::isinf(p) ? max : max * std::pow(static_cast<double>(sum), 1 / p);
}

TEST_P(OpTest, GradientNormForEveryPower) {
  const Table table(backend());
  for (const double size : {1.0, 0x1p100, 0x1p-100}) {
    for (const double p : {1.0, 2.0, 3.5, 500.0, double{INFINITY}}) {
      SCOPED_TRACE(testing::Message() << "p " << p << ", size " << size);
      Matrix gradients = random(1, kSize);
      for (double& gradient : gradients.values) gradient *= size;
      std::fill_n(gradients.values.begin() + 16384, 16384, 0);  // a whole chunk
      gradients(0, 40010) = 1000 * size;                        // in the copy
      gradients(0, 56710) = 1000 * size;                        // frozen
      gradients(0, 40011) = gradients(0, 40176) = 0;

      // As if three ranks took part, one of them with nothing.
      const Tensor parts = put(Matrix(3, 3), DType::fp64);
      const Tensor result = output(1, 3, DType::fp64);
      const Tensor chunks = output(kChunks, 3, DType::fp64);
      for (const int64_t rank : {0, 2}) {
        run(ops::GradientNorm{put(gradients, DType::fp32), table.segments(), p, parts.slice_rows(rank, 1), chunks});
        EXPECT_EQ(get(chunks)(1, 2), 16384);
      }
      run(ops::ClipFactor{parts, p, 0.5, result});
      const Matrix clip = get(result);
      const double norm = reference_norm(gradients, p) * std::pow(2, 1 / p);
      EXPECT_TRUE(within(clip(0, 0), norm, tolerance(DType::fp32)));
      EXPECT_TRUE(within(clip(0, 1), std::min(1.0, 0.5 / (norm + 1e-6)), tolerance(DType::fp32)));
      int zeros = 0;
      for_each_element([&](const ops::Segment& segment, int64_t i) {
        zeros += is_in_the_norm(segment) && gradients(0, i) == 0 ? 1 : 0;
      });
      EXPECT_EQ(clip(0, 2), 2 * zeros);
    }
  }
}

TEST_P(OpTest, GradientNormNoticesEveryNonFiniteValue) {
  const Table table(backend());
  for (const double bad : {NAN, INFINITY, -INFINITY}) {
    for (const double p : {1.0, 2.0, 3.0, double{INFINITY}}) {
      for (const double rest : {0.0, 1.0}) {
        Matrix gradients(1, kSize, rest);
        gradients(0, 20000) = bad;
        const Tensor part = output(1, 3, DType::fp64);
        const Tensor result = output(1, 3, DType::fp64);
        run(ops::GradientNorm{put(gradients, DType::fp32), table.segments(), p, part, output(kChunks, 3, DType::fp64)});
        run(ops::ClipFactor{part, p, 1, result});
        EXPECT_FALSE(std::isfinite(get(result)(0, 0))) << bad << " among " << rest << " with p " << p;
      }
    }
  }
}

TEST_P(OpTest, ClipFactorUndoesTheLossScale) {
  Matrix part(1, 3);
  part.values = {2 * 1024, 4, 7};  // four gradients of 2, scaled
  for (const auto& [max_norm, clip] : {std::pair(0.0, 1.0), {5.0, 1.0}, {1.0, 1 / (4 + 1e-6)}}) {
    const Tensor result = output(1, 3, DType::fp64);
    run(ops::ClipFactor{put(part, DType::fp64), 2, max_norm, result, 1024});
    const Matrix got = get(result);
    EXPECT_TRUE(within(got(0, 0), 4, 1e-14));
    EXPECT_TRUE(within(got(0, 1), clip / 1024, 1e-14));
    EXPECT_EQ(got(0, 2), 7);
  }
}

TEST_P(OpTest, UpdateWeightsFollowsEachRuleOrSkips) {
  const Table table(backend());
  for (const auto& [norm, skip] : {std::pair(4.0, false), {4.0, true}, {NAN, false}, {INFINITY, false}}) {
    Matrix weights = random(1, kSize);
    Matrix gradients = random(1, kSize);
    Matrix mean = random(1, kSize);
    Matrix variance(1, kSize, 0.25);
    Matrix clip(1, 3);
    clip.values = {norm, 0.25, 0};
    const ops::UpdateWeights op{put(weights, DType::fp32),
                                put(gradients, DType::fp32),
                                put(mean, DType::fp32),
                                put(variance, DType::fp32),
                                dtype() != DType::fp32 ? put(weights) : Tensor(),
                                table.segments(),
                                put(clip, DType::fp64),
                                0.25,
                                {0.1F, 0.05F, 0.5, 1.5F, 0.01F},
                                skip,
                                output(1, 1, DType::fp64)};
    run(op);

    const bool updates = std::isfinite(norm) && !skip;
    double squares = 0;
    for_each_element([&](const ops::Segment& segment, int64_t i) {
      const double raw = std::exchange(gradients(0, i), 0);
      const double rate = 0.25 * segment.rule.lr_scale;
      if (updates && segment.rule.has_mean()) weights(0, i) *= 1 - rate * segment.rule.weight_decay;
      if (updates && segment.rule.method == ops::UpdateMethod::muon) weights(0, i) -= rate * 0.75 * raw;
      if (updates && segment.rule.has_variance()) {
        const double g = raw * 0.25;
        double& m = mean(0, segment.mean_offset + i - segment.offset);
        double& v = variance(0, segment.variance_offset + i - segment.offset);
        m = 0.9 * m + 0.1 * g;
        v = 0.95 * v + 0.05 * g * g;
        weights(0, i) -= rate * m / 0.5 / (1.5 * std::sqrt(v) + 0.01);
      }
      if (segment.counts != 0) squares += weights(0, i) * weights(0, i);
    });
    const double error = updates ? tolerance(DType::fp32) : 0;
    EXPECT_TRUE(within(get(op.weights), weights, error));
    EXPECT_TRUE(within(get(op.mean), mean, error));
    EXPECT_TRUE(within(get(op.variance), variance, error));
    EXPECT_EQ(get(op.gradients), gradients);
    EXPECT_TRUE(within(get(op.sum_squares)(0, 0), squares, tolerance(DType::fp32)));
    EXPECT_TRUE(!op.working || within(get(op.working), weights, updates ? tolerance() : 0));
  }
}

TEST_P(OpTest, MuonMomentumReplacesItsGradientsOrSkips) {
  const Table table(backend());
  for (const auto& [norm, skip, nesterov] :
       {std::tuple(4.0, false, true), {4.0, false, false}, {4.0, true, true}, {NAN, false, true}}) {
    Matrix gradients = random(1, kSize);
    Matrix mean = random(1, kSize);
    Matrix clip(1, 3);
    clip.values = {norm, 0.25, 0};
    const ops::MuonMomentum op{put(gradients, DType::fp32),
                               put(mean, DType::fp32),
                               table.segments(),
                               put(clip, DType::fp64),
                               0.125F,
                               nesterov,
                               skip};
    run(op);
    const bool updates = std::isfinite(norm) && !skip;
    const ops::Segment& segment = kSegments[4];
    for (int64_t i = 0; i < segment.size; ++i) {
      const double g = 0.25 * std::exchange(gradients(0, segment.offset + i), 0);
      double& m = mean(0, segment.mean_offset + i);
      if (!updates) continue;
      m = 0.875 * m + 0.125 * g;
      gradients(0, segment.offset + i) = nesterov ? 0.125 * g + 0.875 * m : m;
    }
    EXPECT_TRUE(within(get(op.gradients), gradients, updates ? tolerance(DType::fp32) : 0));
    EXPECT_TRUE(within(get(op.mean), mean, updates ? tolerance(DType::fp32) : 0));
  }
}

TEST_P(OpTest, ChecksumIsItsDefinitionAtEveryOffset) {
  const int64_t size = size_of(dtype());
  const std::vector<uint16_t> bits = random_bits(70010 * size / 2);
  const Tensor all = put_bits(bits, dtype());
  const Tensor out = put_bits(std::vector<uint64_t>{99}, DType::int64);
  for (const int64_t offset : {0, 1, 3, 7}) {
    for (const int64_t count : {0, 1, 5, 16, 32768, 70001}) {
      uint64_t expected = 0;
      for (int64_t i = 0; i < count; ++i) {
        uint32_t element = 0;
        std::memcpy(&element, &bits[(offset + i) * size / 2], size);
        expected += ops::scramble(element) * static_cast<uint64_t>(2 * i + 1);
      }
      run(ops::Checksum{all.slice_cols(offset, count), out});
      EXPECT_EQ(get_bits<uint64_t>(out)[0], expected) << count << " from " << offset;
    }
  }
}

TEST_P(OpTest, ChecksumNoticesEveryBitAndEverySwap) {
  constexpr int64_t kCount = 11;
  const int64_t halves = size_of(dtype()) / 2;
  const std::vector<uint16_t> bits = random_bits(kCount * halves);
  const Tensor out = put_bits(std::vector<uint64_t>{0}, DType::int64);
  std::set<uint64_t> sums;
  const auto is_new = [&](const std::vector<uint16_t>& changed) {
    run(ops::Checksum{put_bits(changed, dtype()), out});
    return sums.insert(get_bits<uint64_t>(out)[0]).second;
  };
  EXPECT_TRUE(is_new(bits));
  for (size_t bit = 0; bit < 16 * bits.size(); ++bit) {
    std::vector<uint16_t> changed = bits;
    changed[bit / 16] ^= 1U << bit % 16;
    EXPECT_TRUE(is_new(changed)) << "bit " << bit;
  }
  for (int64_t i = 0; i < kCount; ++i) {
    for (int64_t j = 0; j < i; ++j) {
      std::vector<uint16_t> changed = bits;
      std::swap_ranges(&changed[j * halves], &changed[(j + 1) * halves], &changed[i * halves]);
      EXPECT_TRUE(is_new(changed)) << i << " and " << j;
    }
  }
}

TEST_P(OpTest, SummarizeAddsToWhatIsThere) {
  // The last two are beyond the squares of fp32.
  for (const double size : {1.0, dtype() == DType::fp16 ? 0x1p10 : 0x1p90, dtype() == DType::fp16 ? 1 : 0x1p-90}) {
    const Tensor summary = put_bits(std::vector<double>(ops::Summary::kFields), DType::fp64);
    std::vector<double> expected = {0, INFINITY, -INFINITY, 0, 0, 0};
    for (const auto& [rows, cols] : {std::pair(1, 1), {3, 5}, {0, 4}, {700, 37}, {1, 70001}}) {
      Matrix in = random(rows, cols);
      for (double& value : in.values) {
        value = (rows < 4 ? std::abs(value) : value) * size;
        expected = {expected[0] + 1,     std::min(expected[1], value),  std::max(expected[2], value),
                    expected[3] + value, expected[4] + std::abs(value), expected[5] + value * value};
      }
      run(ops::Summarize{put(in, dtype(), 3), summary});
      const std::vector<double> actual = get_bits<double>(summary);
      for (const int exact : {0, 1, 2}) EXPECT_EQ(actual[exact], expected[exact]);
      EXPECT_NEAR(actual[3], expected[3], 1e-7 * expected[4]);
      for (const int sum : {4, 5}) EXPECT_TRUE(within(actual[sum], expected[sum], 1e-6));
    }
    Matrix broken = random(2, 40);
    broken(1, 17) = NAN;
    run(ops::Summarize{put(broken), summary});
    EXPECT_TRUE(std::isnan(get_bits<double>(summary)[4]));
  }
}

}  // namespace
}  // namespace lockstep::test
