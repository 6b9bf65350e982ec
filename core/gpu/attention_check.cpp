#include "core/gpu/attention_check.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace lockstep {
namespace {

constexpr MemoryLabel kLabel{"attention check", MemoryCategory::workspace};
/// The most tokens × visible keys × channels for which the portable kernels compute every head.
constexpr double kMostPortableWork = 0x1p43;

Buffer random_values(Backend& backend, DType dtype, int64_t rows, int64_t cols, uint64_t seed) {
  Buffer values = backend.allocate(kLabel, dtype, rows, cols);
  const int64_t step = ceil_div(16 * kMiB, cols);  // bounds the fp32 copy
  for (int64_t row = 0; row < rows; row += step) {
    const Buffer wide = backend.allocate(kLabel, DType::fp32, std::min(step, rows - row), cols);
    backend.run(
        ops::FillNormal{.out = wide, .key = {seed}, .deviation = 1, .first_index = row * cols, .index_stride = cols});
    backend.run(ops::Convert{wide, values.slice_rows(row, wide.rows())});
  }
  return values;
}

Buffer upload_ids(Backend& backend, const std::vector<int32_t>& ids) {
  Buffer buffer = backend.allocate(kLabel, DType::int32, 1, std::ssize(ids));
  backend.upload(ids.data(), buffer);
  return buffer;
}

struct Masks {
  Buffer first_visible;
  Buffer document_starts;

  /// Packs a long document, then ones of 1, 3, 9, … tokens, and repeats. Every alignment then occurs, and cuDNN needs
  /// several calls.
  Masks(Backend& backend, const AttentionShape& shape) {
    const int64_t longest = shape.is_packed() ? shape.longest_document * 7 / 8 + 1 : shape.seq_length;
    std::vector<int32_t> visible;
    std::vector<int32_t> starts = {0};
    for (int64_t wanted = longest; starts.back() < shape.tokens();) {
      const int64_t begin = starts.back() % shape.seq_length;
      const int64_t end = std::min(begin + wanted, shape.seq_length);
      visible.insert(visible.end(), end - begin, static_cast<int32_t>(begin));
      starts.push_back(static_cast<int32_t>(visible.size()));
      if (shape.is_packed()) wanted = wanted == longest ? 1 : std::min(3 * wanted, longest);
    }
    first_visible = upload_ids(backend, visible);
    if (shape.is_packed()) document_starts = upload_ids(backend, starts);
  }
};

struct Results {
  Buffer out;
  Buffer lse;
  Buffer d_qkv;  ///< it has no rows for a forward shape

  Results(Backend& backend, const AttentionShape& shape, const Tensor& qkv)
      : out(backend.zeros(kLabel, shape.dtype, qkv.rows(), shape.heads * shape.head_size)),
        lse(backend.zeros(kLabel, DType::fp32, qkv.rows(), shape.heads)),
        d_qkv(backend.zeros(kLabel, shape.dtype, shape.backward ? qkv.rows() : 0, qkv.cols())) {}
};

/// The random inputs of one comparison, on which attention can be run several times.
class Trial {
 public:
  Trial(GpuBackend& gpu, const AttentionShape& shape)
      : gpu_(gpu),
        shape_(shape),
        masks_(gpu, shape),
        qkv_(random_values(gpu, shape.dtype, shape.tokens(), (shape.heads + 2 * shape.kv_heads) * shape.head_size, 1)),
        d_out_(random_values(gpu, shape.dtype, shape.tokens(), shape.heads * shape.head_size, 2)) {}

  /// The forward and backward op on the KV heads from `first` on, which write into `results`.
  ops::AttentionBackward op_for(const Results& results, int64_t first) const {
    const int64_t q_width = d_out_.cols();
    const int64_t kv_width = shape_.kv_heads * shape_.head_size;
    const auto heads_of = [&](const Tensor& tensor) {
      const int64_t skipped = tensor.cols() / shape_.kv_heads * first;
      return tensor.slice_cols(skipped, tensor.cols() - skipped);
    };
    const auto q_of = [&](const Tensor& fused) { return heads_of(fused.slice_cols(0, q_width)); };
    const auto k_of = [&](const Tensor& fused) { return heads_of(fused.slice_cols(q_width, kv_width)); };
    const auto v_of = [&](const Tensor& fused) { return heads_of(fused.slice_cols(q_width + kv_width, kv_width)); };
    return {.forward = {.q = q_of(qkv_),
                        .k = k_of(qkv_),
                        .v = v_of(qkv_),
                        .first_visible = masks_.first_visible,
                        .out = heads_of(results.out),
                        .lse = heads_of(results.lse),
                        .seq_length = shape_.seq_length,
                        .head_size = shape_.head_size,
                        .document_starts = masks_.document_starts,
                        .window = shape_.window,
                        .longest_document = shape_.longest_document,
                        .multiplier = shape_.multiplier,
                        .soft_cap = shape_.soft_cap},
            .d_out = heads_of(d_out_),
            .d_q = q_of(results.d_qkv),
            .d_k = k_of(results.d_qkv),
            .d_v = v_of(results.d_qkv)};
  }

  Results run(int64_t first_kv_head) const {
    Results results(gpu_, shape_, qkv_);
    const ops::AttentionBackward op = op_for(results, first_kv_head);
    run_pass(op.forward);
    if (shape_.backward) run_pass(op);
    return results;
  }

 private:
  void run_pass(const Op& op) const {
    FusedAttention* fused = gpu_.fused_attention();
    if (fused != nullptr && !fused->workspace_bytes(op)) fail("cuDNN has no graph for the op {}", name_of(op));
    gpu_.run(op);
  }

  GpuBackend& gpu_;
  AttentionShape shape_;
  Masks masks_;
  Buffer qkv_;
  Buffer d_out_;
};

double sum_of_squares(Backend& backend, const Tensor& tensor) {
  const Buffer on_device = backend.zeros(kLabel, DType::fp64, 1, ops::Summary::kFields);
  backend.run(ops::Summarize{tensor, on_device});
  ops::Summary summary;
  backend.download(on_device, &summary);
  return summary.sum_squares;
}

/// ‖actual − expected‖₂ / √measure, or infinity. It overwrites `actual`.
double difference(Backend& backend, const Tensor& actual, const Tensor& expected, double measure) {
  backend.run(ops::BiasDropoutAdd{.in = expected, .residual = actual, .out = actual, .scale = -1});
  const double error = std::sqrt(sum_of_squares(backend, actual) / measure);
  return std::isfinite(error) ? error : INFINITY;
}

int64_t first_compared_kv_head(const AttentionShape& shape) {
  const int64_t length = shape.is_packed() ? shape.longest_document : shape.seq_length;
  const int64_t keys = shape.window > 0 ? std::min(shape.window, length) : length;
  const double work = static_cast<double>(shape.tokens() * keys) * static_cast<double>(shape.heads * shape.head_size);
  return work > kMostPortableWork ? shape.kv_heads - 1 : 0;
}

}  // namespace

double fused_attention_error(GpuBackend& gpu, const AttentionShape& shape) {
  require(gpu.fused_attention() != nullptr, "there is no fused attention to check");
  const Trial trial(gpu, shape);
  const int64_t first = first_compared_kv_head(shape);
  const Results fused = trial.run(0);
  gpu.use_fused_attention(false);
  const Results portable = trial.run(first);
  gpu.use_fused_attention(true);

  const ops::AttentionBackward actual = trial.op_for(fused, first);
  const ops::AttentionBackward expected = trial.op_for(portable, first);
  // An absolute error in the lse is a relative one in the softmax's weights.
  const Tensor& lse = expected.forward.lse;
  double error =
      std::max(difference(gpu, actual.forward.out, expected.forward.out, sum_of_squares(gpu, expected.forward.out)),
               difference(gpu, actual.forward.lse, lse, static_cast<double>(lse.size())));
  if (!shape.backward) return error;
  const double floor = 1e-4 * sum_of_squares(gpu, expected.d_v);  // under a window of 1, d_q and d_k are zero
  for (const auto gradient :
       {&ops::AttentionBackward::d_q, &ops::AttentionBackward::d_k, &ops::AttentionBackward::d_v}) {
    const double measure = std::max(sum_of_squares(gpu, expected.*gradient), floor);
    error = std::max(error, difference(gpu, actual.*gradient, expected.*gradient, measure));
  }
  return error;
}

}  // namespace lockstep
