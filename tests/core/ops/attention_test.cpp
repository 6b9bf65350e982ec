#include <cmath>
#include <complex>
#include <numbers>

#include "core/batch.h"
#include "core/cpu/cpu_backend.h"
#include "core/gpu/cross_check.h"
#include "tests/core/ops/op_test.h"

namespace lockstep::test {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

struct Case {
  int64_t sequences;
  int64_t length;
  int64_t heads;
  int64_t kv_heads;
  int64_t head_size;
  std::vector<int32_t> document_starts;
  float dropout = 0;
  int64_t window = 0;
  float multiplier = 0;
  float soft_cap = 0;

  int64_t tokens() const { return sequences * length; }
  /// The odd sequences are one document each.
  std::vector<int32_t> first_visible() const {
    std::vector<int32_t> first(tokens());
    for (int64_t t = 0; t < tokens(); ++t) {
      for (const int32_t start : document_starts) {
        if (t / length % 2 == 0 && start <= t % length) first[t] = start;
      }
    }
    return first;
  }
  std::vector<int32_t> boundaries() const {
    const std::vector<int32_t> first = first_visible();
    std::vector<int32_t> starts;
    for (int32_t t = 0; t <= tokens(); ++t) {
      if (t == tokens() || first[t] == t % length) starts.push_back(t);
    }
    return starts;
  }
  int64_t longest_document() const {
    return document_starts.empty() ? 0 : Batch{.document_starts = boundaries()}.longest_document();
  }
};

/// Attention one query at a time, with the whole row of scores.
struct Reference {
  Matrix out;
  Matrix lse;
  Matrix d_q;
  Matrix d_k;
  Matrix d_v;

  template <class Factor>
  Reference(const Case& c, const Matrix& q, const Matrix& k, const Matrix& v, const Matrix& d_out, const Factor& factor)
      : out(q.rows, q.cols), lse(q.rows, c.heads), d_q(out), d_k(k.rows, k.cols), d_v(d_k) {
    const std::vector<int32_t> first = c.first_visible();
    const double scale = c.multiplier > 0 ? c.multiplier : 1 / std::sqrt(c.head_size);
    for (int64_t unit = 0; unit < c.tokens() * c.heads; ++unit) {
      const int64_t t = unit / c.heads;
      const int64_t head = unit % c.heads;
      const int64_t q_col = head * c.head_size;
      const int64_t kv_col = head / (c.heads / c.kv_heads) * c.head_size;
      const int64_t document_start = t - t % c.length + first[t];
      const Range keys{c.window > 0 ? std::max(document_start, t + 1 - c.window) : document_start, t + 1};
      const auto dot = [&](const Matrix& a, const Matrix& b, int64_t key) {
        double sum = 0;
        for (int64_t i = 0; i < c.head_size; ++i) sum += a(t, q_col + i) * b(key, kv_col + i);
        return sum;
      };
      const auto score = [&](int64_t key) {
        const double plain = dot(q, k, key) * scale;
        return c.soft_cap > 0 ? c.soft_cap * std::tanh(plain / c.soft_cap) : plain;
      };
      double total = 0;
      double expected = 0;
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        const double weight = std::exp(score(key));
        total += weight;
        expected += weight * factor(t, head, key % c.length) * dot(d_out, v, key);
      }
      lse(t, head) = std::log(total);
      for (int64_t key = keys.begin; key < keys.end; ++key) {
        const double p = std::exp(score(key)) / total;
        const double kept = factor(t, head, key % c.length);
        const double slope = c.soft_cap > 0 ? 1 - std::pow(score(key) / c.soft_cap, 2) : 1;
        const double d_score = p * (kept * dot(d_out, v, key) - expected / total) * slope * scale;
        for (int64_t i = 0; i < c.head_size; ++i) {
          out(t, q_col + i) += p * kept * v(key, kv_col + i);
          d_v(key, kv_col + i) += p * kept * d_out(t, q_col + i);
          d_q(t, q_col + i) += d_score * k(key, kv_col + i);
          d_k(key, kv_col + i) += d_score * q(t, q_col + i);
        }
      }
    }
  }
};

TEST_P(OpTest, DecodeAttentionIsTheLastRowOfAttention) {
  for (const Case& c : std::vector<Case>{{1, 1, 2, 2, 3, {}},
                                         {1, 37, 6, 2, 20, {}},
                                         {1, 300, 2, 1, 64, {}},
                                         {1, 20, 2, 1, 8, {}, 0, 0, 0.125F},
                                         {1, 70, 2, 1, 8, {}, 0, 0, 0.5F, 1.5F}}) {
    const Matrix q = random(c.length, c.heads * c.head_size);
    const Matrix k = random(c.length, c.kv_heads * c.head_size);
    const Matrix v = random(k.rows, k.cols);
    const Matrix all = Reference(c, q, k, v, q, [](auto... /*place*/) { return 1.0; }).out;
    const Tensor out = output(1, q.cols);
    run(ops::DecodeAttention{put(q).slice_rows(c.length - 1, 1), put(k, dtype(), 8), put(v, dtype(), 3), out,
                             c.head_size, c.multiplier, c.soft_cap});
    EXPECT_TRUE(within(get(out).values, std::vector(all.values.end() - q.cols, all.values.end()), tolerance()))
        << c.length;
  }
}

TEST_P(OpTest, AttentionFollowsScoresThatKeepRising) {
  const Case c{1, 331, 2, 1, 16, {}};
  Matrix q = random(c.length, 32);
  Matrix k = random(c.length, 16);
  const Matrix v = random(c.length, 16);
  for (int64_t t = 0; t < c.length; ++t) {  // by 1 to 7 in every 64 keys, so queries rescale their sums at other times
    k(t, 0) = static_cast<double>(t >> 3);
    q(t, 0) = q(t, 16) = static_cast<double>(t % 7 + 1) / 2;
  }
  const Reference expected(c, q, k, v, q, [](auto... /*place*/) { return 1.0; });
  const ops::Attention op{put(q),
                          put(k),
                          put(v),
                          put(c.first_visible()),
                          output(q.rows, q.cols),
                          output(q.rows, c.heads, DType::fp32),
                          c.length,
                          c.head_size};
  run(op);
  EXPECT_TRUE(within(get(op.out), expected.out, tolerance()));
  EXPECT_TRUE(within(get(op.lse), expected.lse, tolerance(DType::fp32)));
}

TEST_P(OpTest, AttentionForwardAndBackward) {
  const std::vector<Case> cases = {
      {2, 7, 2, 2, 3, {}},
      {1, 64, 2, 1, 64, {}},
      {2, 150, 4, 2, 24, {1, 63, 64, 65, 128, 149}},  // boundaries on, before and after a tile's edge
      {1, 200, 3, 1, 16, {100}, 0.2F},
      {3, 70, 1, 1, 128, {3}, 0.5F},
      {1, 40, 1, 1, 200, {17}},
      {2, 128, 4, 2, 64, {}},  // these two are long enough for cuDNN
      {1, 192, 2, 1, 128, {5, 6, 7, 8, 9, 128}},
      {2, 200, 2, 1, 16, {90}, 0, 70},
      {1, 130, 1, 1, 8, {}, 0, 3},
      {1, 128, 2, 1, 64, {}, 0, 0, 1.0F / 64},  // Granite's factor on the scores
      {1, 128, 2, 1, 64, {}, 0, 40, 0.25F, 2},  // Gemma 2's cap
      {2, 75, 2, 2, 12, {30}, 0.2F, 0, 0, 1.5F},
      {1, 600, 7, 1, 8, {2, 131, 260, 389, 500}},  // its documents take a shorter graph of cuDNN than the sequence
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(testing::Message() << "length " << c.length);
    const Matrix q = gemm_operand(c.tokens(), c.heads * c.head_size);
    const Matrix k = gemm_operand(c.tokens(), c.kv_heads * c.head_size);
    const Matrix v = random(k.rows, k.cols);
    const Matrix d_out = random(q.rows, q.cols);
    const Dropout dropout{c.dropout, RandomKey{9}, 4, c.length};
    const Reference expected(c, q, k, v, d_out, [&](int64_t token, int64_t head, int64_t key) {
      return dropout_factor(dropout, token, head + 5, key);
    });

    const ops::Attention forward{put(q, dtype(), 8),
                                 put(k, dtype(), 16),
                                 put(v, dtype(), 24),
                                 put(c.first_visible()),
                                 output(q.rows, q.cols),
                                 output(q.rows, c.heads, DType::fp32),
                                 c.length,
                                 c.head_size,
                                 dropout,
                                 5,
                                 c.document_starts.empty() ? Tensor() : put(c.boundaries()),
                                 c.window,
                                 c.longest_document(),
                                 c.multiplier,
                                 c.soft_cap};
    const ops::AttentionBackward backward{forward, put(d_out), output(q.rows, q.cols, dtype(), 8),
                                          output(k.rows, k.cols, dtype(), 8), output(k.rows, k.cols, dtype(), 8)};
    run(forward);
    run(backward);
    EXPECT_TRUE(within(get(forward.out), expected.out, tolerance()));
    EXPECT_TRUE(within(get(forward.lse), expected.lse, tolerance(DType::fp32)));
    EXPECT_TRUE(within(get(backward.d_q), expected.d_q, tolerance()));
    EXPECT_TRUE(within(get(backward.d_k), expected.d_k, tolerance()));
    EXPECT_TRUE(within(get(backward.d_v), expected.d_v, tolerance()));
  }
}

TEST_P(OpTest, TheStartUpCheckRunsAnOpOnOverlappingOperands) {
  const std::unique_ptr<Backend> cpu = make_cpu_backend(1);
  CrossCheckedBackend both(*cpu, backend(), 2 * tolerance());  // each side is within one tolerance of the truth
  const Case c{1, 128, 2, 1, 16, {1, 3, 7, 64}};
  const auto ids = [&](const std::vector<int32_t>& values) {
    Buffer buffer = both.allocate({"test"}, DType::int32, 1, std::ssize(values));
    both.upload(values.data(), buffer);
    return buffer;
  };
  const Buffer qkv = both.allocate({"test"}, dtype(), c.length, 64);
  const Matrix values = random(c.length, 64);
  upload_floats(both, std::vector<float>(values.values.begin(), values.values.end()), qkv);
  const Buffer d_qkv = both.allocate_like({"test"}, qkv);
  const Buffer out = both.allocate({"test"}, dtype(), c.length, 32);
  const Buffer lse = both.allocate({"test"}, DType::fp32, c.length, 2);
  const Buffer visible = ids(c.first_visible());
  const Buffer starts = ids(c.boundaries());
  const ops::Attention forward{qkv.slice_cols(0, 32),
                               qkv.slice_cols(32, 16),
                               qkv.slice_cols(48, 16),
                               visible,
                               out,
                               lse,
                               c.length,
                               16,
                               {},
                               0,
                               starts};
  both.run(forward);
  both.run(ops::AttentionBackward{forward, qkv.slice_cols(8, 32), d_qkv.slice_cols(0, 32), d_qkv.slice_cols(32, 16),
                                  d_qkv.slice_cols(48, 16)});
  EXPECT_EQ(both.checked_ops(), 2);
}

TEST_P(OpTest, ADocumentCannotSeeTheOneBefore) {
  for (const int32_t boundary : {3, 64, 100}) {
    const Case c{1, 140, 1, 1, 16, {boundary}};
    Matrix x = random(c.length, c.head_size);
    const auto later_rows = [&] {
      const Tensor qkv = put(x);
      const Tensor out = output(x.rows, x.cols);
      run(ops::Attention{qkv,
                         qkv,
                         qkv,
                         put(c.first_visible()),
                         out,
                         output(x.rows, 1, DType::fp32),
                         c.length,
                         c.head_size,
                         {},
                         0,
                         put(c.boundaries())});
      return get(out.slice_rows(boundary, c.length - boundary));
    };
    const Matrix before = later_rows();
    for (int64_t i = 0; i < boundary * x.cols; ++i) x.values[i] *= -8;
    EXPECT_EQ(later_rows(), before);
  }
}

TEST_P(OpTest, AttentionDoesNotHideNan) {
  Matrix k = random(8, 16);
  k(2, 0) = NAN;
  const Tensor x = put(random(8, 16));
  const Tensor out = output(8, 16);
  run(ops::Attention{x, put(k), x, put(std::vector<int32_t>(8)), out, output(8, 1, DType::fp32), 8, 16});
  EXPECT_TRUE(std::isnan(get(out)(5, 3)));
}

TEST_P(OpTest, RotaryTurnsPairsAndItsInverseTurnsBack) {
  for (const auto& [head_size, rotating] : {std::pair(6, 6), {10, 4}, {64, 64}, {80, 32}}) {
    const Matrix x = random(90, 3 * int64_t{head_size});
    const std::vector<int32_t> positions = random_ids(x.rows, {0, 50});
    const Tensor table = output(50, rotating, DType::fp32);
    std::vector<double> turns(rotating / 2);
    for (int pair = 0; pair < rotating / 2; ++pair) turns[pair] = std::pow(500, -2.0 * pair / rotating) / kTurn;
    run(ops::RotaryTable{table, put_bits(turns, DType::fp64), 1.25});
    for (const bool inverse : {false, true}) {
      Matrix expected = x;
      for (int64_t t = 0; t < x.rows; ++t) {
        for (int64_t c = 0; c < x.cols; ++c) {
          const int64_t pair = c % head_size;
          if (pair >= rotating / 2) continue;
          const double angle = positions[t] * std::pow(500, -2.0 * static_cast<double>(pair) / rotating);
          const auto turned =
              std::complex(x(t, c), x(t, c + rotating / 2)) * std::polar(1.25, inverse ? -angle : angle);
          expected(t, c) = turned.real();
          expected(t, c + rotating / 2) = turned.imag();
        }
      }
      const Tensor data = put(x, dtype(), 8);
      run(ops::Rotary{data, put(positions), table, head_size, inverse});
      EXPECT_TRUE(within(get(data), expected, tolerance()));
    }
  }
}

TEST_P(OpTest, RotaryKeepsDistantPositionsApart) {
  const Tensor table = output(131072, 2, DType::fp32);
  Matrix x(3, 2);
  for (int64_t row = 0; row < 3; ++row) x(row, 0) = 1;
  const Tensor data = put(x);
  run(ops::RotaryTable{table, put_bits(std::vector{1 / kTurn}, DType::fp64)});
  run(ops::Rotary{data, put(std::vector<int32_t>{256, 257, 131071}), table, 2});
  const Matrix turned = get(data);
  EXPECT_NEAR(turned(0, 0), -0.0398, 0.0002);
  EXPECT_NEAR(turned(1, 0), 0.8193, 0.002);
  EXPECT_TRUE(within(turned(2, 0), std::cos(131071.0), tolerance()));
}

}  // namespace
}  // namespace lockstep::test
