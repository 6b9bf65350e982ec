#include "core/cuda/cudnn/calls.h"

#include <algorithm>
#include <limits>

namespace lockstep::cuda {
namespace {

constexpr int64_t kUsualScoreBytes = kGiB;
constexpr int64_t kMostScoreBytes = 8 * kGiB;  // for one entry and one KV head, which cannot be cut further
constexpr int64_t kMostDocumentsInACall = 128;

int64_t largest_divisor(int64_t whole, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, whole);
  while (whole % divisor != 0) --divisor;
  return divisor;
}

}  // namespace

AttentionCalls::AttentionCalls(const Op& op) {
  const auto* given = std::get_if<ops::AttentionBackward>(&op);
  const ops::AttentionBackward both = given != nullptr ? *given : ops::AttentionBackward{std::get<ops::Attention>(op)};
  const ops::Attention& a = attention_ = both.forward;
  operands_ = {a.q, a.k, a.v, a.out, both.d_q, both.d_k, both.d_v, both.d_out, a.log_sum};

  shape_ = {.backward = given != nullptr,
            .ragged = static_cast<bool>(a.document_starts),
            .dtype = a.q.dtype(),
            .length = a.seq_length,
            .tokens = a.q.rows(),
            .head_size = a.head_size};
  std::ranges::transform(operands_, shape_.strides.begin(), &Tensor::stride);
  shape_.kv_heads = shape_.backward ? largest_divisor(a.kv_heads(), kUsualScoreBytes / score_bytes(1)) : a.kv_heads();
  shape_.heads = shape_.kv_heads * a.heads() / a.kv_heads();
  const int64_t room =
      shape_.backward ? kUsualScoreBytes / score_bytes(shape_.kv_heads) : std::numeric_limits<int64_t>::max();
  shape_.entries = shape_.ragged ? std::clamp<int64_t>(std::min(room, 4 * a.sequences()), 1, kMostDocumentsInACall)
                                 : largest_divisor(a.sequences(), room);
}

std::string AttentionCalls::obstacle() const {
  const auto is_aligned = [](const Tensor& tensor) {
    return tensor.dtype() == DType::fp32 ||
           (reinterpret_cast<uintptr_t>(tensor.data()) % 16 == 0 && tensor.stride() % 8 == 0);
  };
  if (attention_.q.dtype() == DType::fp32) return "it has no fp32";
  if (attention_.is_windowed) return "it is not given the sliding window";
  if (attention_.dropout.active()) return "its dropout would draw other bits than every other layout and device";
  if (shape_.head_size % 8 != 0 || !std::ranges::all_of(operands_, is_aligned))
    return "the head size is not a multiple of 8";
  if (shape_.tokens * std::ranges::max(shape_.strides) > std::numeric_limits<int32_t>::max()) {
    return "a microbatch's tensors have over 2³¹ elements";
  }
  if (shape_.backward && score_bytes(1) > kMostScoreBytes)
    return "its deterministic backward pass would need over 8 GiB at this length";
  return {};
}

int64_t AttentionCalls::entries() const {
  return shape_.ragged ? attention_.document_starts.cols() - 1 : attention_.sequences();
}

std::array<void*, kOperands> AttentionCalls::addresses(int64_t first_entry, int64_t first_kv_head) const {
  std::array<void*, kOperands> result{};
  for (size_t i = 0; i < kOperands; ++i) {
    const Tensor& tensor = operands_.at(i);
    if (!tensor) continue;
    const int64_t first_col = tensor.cols() / attention_.kv_heads() * first_kv_head;
    result.at(i) = tensor.slice_cols(first_col, 0).data(shape_.ragged ? 0 : first_entry * shape_.length);
  }
  return result;
}

int64_t AttentionCalls::score_bytes(int64_t kv_heads) const {
  const int64_t side = round_up(attention_.seq_length, 128);
  const int64_t heads = kv_heads * attention_.heads() / attention_.kv_heads();
  return std::min(side * side * 2, 2 * kMostScoreBytes) * heads;  // capped, so that it cannot overflow
}

}  // namespace lockstep::cuda
