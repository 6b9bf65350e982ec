#include "core/gpu/cudnn_plan.h"

#include <fmt/core.h>

#include <algorithm>

namespace lockstep {
namespace {

using Pass = CudnnCall::Pass;
using Entries = CudnnCall::Entries;

/// A call's workspace stays within about this, unless one entry and one KV head need more. It leaves room for 1 GiB of
/// the scores' gradients.
constexpr int64_t kUsualCallBytes = kGiB + kGiB / 4;
constexpr int64_t kMostDocumentsInACall = 128;
/// Each length is two more graphs to compile at start-up, and documents this short already fill a GPU in one call.
constexpr int64_t kShortestDocumentLength = 512;
constexpr int kCudnnWithDeterministicBlackwell = 91800;
constexpr int kCudnnWithRaggedAmpere = 91801;  // in the forward pass

bool is_hopper(const CudnnSetting& setting) { return setting.architecture / 10 == 9; }
/// B200 and its kin. The other Blackwell GPUs, of sm_120, get the kernels of Ampere and Ada.
bool is_data_centre_blackwell(const CudnnSetting& setting) { return setting.architecture / 10 == 10; }

int64_t largest_divisor(int64_t whole, int64_t most) {
  int64_t divisor = std::clamp<int64_t>(most, 1, whole);
  while (whole % divisor != 0) --divisor;
  return divisor;
}

Pass choose_pass(const AttentionShape& shape, int64_t length, const CudnnSetting& setting) {
  if (!shape.backward) return Pass::forward;
  if (!setting.deterministic) return Pass::backward_atomic;
  if (is_data_centre_blackwell(setting))
    return setting.version >= kCudnnWithDeterministicBlackwell ? Pass::backward_ordered : Pass::backward_atomic;
  // Rounded as cuDNN's front end rounds when it makes the same choice.
  const int64_t bytes_of_a_head = 2 * round_up(length, 64) * round_up(length, 128);
  if (bytes_of_a_head <= kMostScoreBytes / (shape.heads / shape.kv_heads)) return Pass::backward_quadratic;
  const bool has_ordered_pass = is_hopper(setting) && setting.version >= kCudnnWithOrderedBackward;
  return has_ordered_pass ? Pass::backward_ordered : Pass::backward_atomic;
}

Entries choose_entries(const AttentionShape& shape, const CudnnSetting& setting) {
  if (!shape.is_packed()) return Entries::sequences;
  const bool takes_ragged = (!shape.backward && setting.version >= kCudnnWithRaggedAmpere) || is_hopper(setting) ||
                            is_data_centre_blackwell(setting);
  return takes_ragged ? Entries::ragged_documents : Entries::padded_documents;
}

/// A bound on the part of cuDNN's own workspace that grows with the call. tests/core/cudnn_test.cpp checks it against
/// the library.
int64_t library_bytes(const CudnnCall& call) {
  if (!call.is_backward()) return 0;
  const int64_t side = round_up(call.length, 128);
  // Each query head makes gradients of its own for the keys and values, which are then summed over a group.
  const bool is_grouped = call.heads > call.kv_heads;
  // The ordered and atomic passes keep those gradients in fp32, and the queries' too.
  const int64_t of_a_token = call.pass == Pass::backward_quadratic ? 2 * side + (is_grouped ? 4 : 0) * call.head_size
                                                                   : (is_grouped ? 12 : 4) * call.head_size;
  return call.entries * call.heads * side * (of_a_token + size_of(DType::fp32));
}

int64_t call_bytes(const CudnnCall& call) { return CudnnStaging(call).total() + library_bytes(call); }

int64_t widest_head(const AttentionShape& shape, const CudnnSetting& setting) {
  constexpr int kCudnnWithWideBlackwellHeads = 92300;  // of exactly 256
  const bool is_wide_on_blackwell =
      is_data_centre_blackwell(setting) && setting.version >= kCudnnWithWideBlackwellHeads && shape.head_size == 256;
  return !shape.backward || is_hopper(setting) || is_wide_on_blackwell ? 256 : 128;
}

}  // namespace

CudnnStaging::CudnnStaging(const CudnnCall& call) {
  constexpr int64_t kAlignment = 256;
  const int64_t tokens = call.entries * call.length;
  lse = round_up(tokens * call.heads * size_of(DType::fp32), kAlignment);
  if (call.kind != Entries::sequences) table_row = round_up((call.entries + 1) * size_of(DType::int64), kAlignment);
  if (!call.is_padded()) return;
  like_q = round_up(tokens * call.heads * call.head_size * size_of(DType::bf16), kAlignment);
  like_k = round_up(tokens * call.kv_heads * call.head_size * size_of(DType::bf16), kAlignment);
}

CudnnCall plan_cudnn_call(const AttentionShape& shape, const CudnnSetting& setting) {
  const auto power_of_two = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(shape.longest_document)));
  const int64_t length = shape.is_packed() ? std::min(std::max(power_of_two, kShortestDocumentLength), shape.seq_length)
                                           : shape.seq_length;
  const int64_t group = shape.heads / shape.kv_heads;
  CudnnCall call{.pass = choose_pass(shape, length, setting),
                 .kind = choose_entries(shape, setting),
                 .entries = 1,
                 .length = length,
                 .window = shape.window < length ? shape.window : 0,
                 .heads = group,
                 .kv_heads = 1,
                 .head_size = shape.head_size,
                 .scale = ops::score_scale(shape.multiplier, shape.head_size),
                 .soft_cap = shape.soft_cap};

  const int64_t units = kUsualCallBytes / call_bytes(call);  // a unit is one KV head of one entry
  call.kv_heads = largest_divisor(shape.kv_heads, units);
  call.heads = call.kv_heads * group;
  const int64_t room = units / call.kv_heads;
  // The mean document is seldom under a quarter of `length`, so this many usually take one call.
  const int64_t likely_documents = std::min(4 * shape.tokens() / length, kMostDocumentsInACall);
  call.entries =
      shape.is_packed() ? std::clamp<int64_t>(room, 1, likely_documents) : largest_divisor(shape.sequences, room);
  return call;
}

std::vector<AttentionShape> cudnn_variants(const AttentionShape& shape) {
  if (!shape.is_packed()) return {shape};
  std::vector<AttentionShape> variants;
  for (int64_t length = kShortestDocumentLength; variants.empty() || length / 2 < shape.seq_length; length *= 2)
    variants.emplace_back(shape).longest_document = std::min(length, shape.seq_length);
  return variants;
}

int64_t planned_cudnn_bytes(const AttentionShape& shape, const CudnnSetting& setting) {
  constexpr int64_t kDescriptorBytes = kMiB;  // what the kernels keep for each entry and head, generously
  int64_t most = 0;
  for (const AttentionShape& variant : cudnn_variants(shape))
    most = std::max(most, call_bytes(plan_cudnn_call(variant, setting)));
  return most + kDescriptorBytes;
}

std::string obstacle_to_cudnn(const AttentionShape& shape, const CudnnSetting& setting) {
  if (shape.dtype == DType::fp32) return "cuDNN takes only bf16 and fp16, and the precision is fp32";
  if (shape.seq_length < kShortestCudnnSequence)
    return fmt::format("sequences under {} tokens gain nothing from cuDNN", kShortestCudnnSequence);
  if (shape.has_dropout) return "cuDNN's attention dropout would draw a different mask under every parallel layout";
  if (shape.soft_cap > 0 && is_data_centre_blackwell(setting)) return "cuDNN cannot compile a soft cap for this GPU";
  if (shape.head_size % 8 != 0) return "cuDNN needs a head size that is a multiple of 8";
  if (const int64_t widest = widest_head(shape, setting); shape.head_size > widest)
    return fmt::format("cuDNN takes heads of up to {} channels on this GPU", widest);
  return {};
}

}  // namespace lockstep
