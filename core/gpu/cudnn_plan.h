// Which attention ops cuDNN takes, and how it is called for them. The cuDNN module and the planner, which has no
// CUDA, share these rules.
#pragma once

#include <string>
#include <vector>

#include "core/gpu/attention_shape.h"

namespace lockstep {

/// Compiling a graph takes a second, which short sequences, such as a sample's first, would never earn back.
inline constexpr int64_t kShortestCudnnSequence = 128;
/// The most bytes that one entry and one KV head may take for the gradients of their scores.
inline constexpr int64_t kMostScoreBytes = 8 * kGiB;
/// The first cuDNN version whose deterministic backward pass on Hopper need not store the scores' gradients.
inline constexpr int kCudnnWithOrderedBackward = 92500;

/// What decides how cuDNN is called, besides the op itself.
struct CudnnSetting {
  int architecture = 90;                    ///< 90 for sm_90
  int version = kCudnnWithOrderedBackward;  ///< as cudnnGetVersion() gives it
  bool deterministic = true;                ///< asks for a deterministic backward pass, which some lengths cannot have
};

/// One call of cuDNN. An op is a series of equal calls, each on some entries and some KV heads, which bounds the
/// workspace. An entry is a whole sequence or, where sequences are packed, a document.
struct CudnnCall {
  enum class Pass : std::uint8_t {
    forward,
    backward_quadratic,  ///< deterministic; it keeps every score's gradient, heads × length² × 2 bytes an entry
    backward_ordered,    ///< deterministic, and its workspace is linear in the length
    backward_atomic,     ///< linear too, but it sums the queries' gradients in any order
  };
  enum class Entries : std::uint8_t {
    sequences,
    ragged_documents,  ///< cuDNN finds them in place, by their offsets
    padded_documents,  ///< each is copied into a padded row of its own, where cuDNN refuses ragged ones
  };

  Pass pass = Pass::forward;
  Entries kind = Entries::sequences;
  int64_t entries = 0;  ///< for documents this is fixed, so that one graph serves however many there are
  int64_t length = 0;   ///< an entry's tokens; for documents, the padded maximum
  int64_t window = 0;   ///< the sliding window; 0 if it masks nothing
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  float scale = 0;     ///< the softmax scale
  float soft_cap = 0;  ///< 0: none

  bool is_backward() const { return pass != Pass::forward; }
  bool is_padded() const { return kind == Entries::padded_documents; }
  auto operator<=>(const CudnnCall&) const = default;
};

/// The sizes, in bytes, of the staging buffers: copies of what cuDNN needs in another layout than the op's. They lie
/// before cuDNN's own workspace.
struct CudnnStaging {
  static constexpr int64_t kOffsetArrays = 8;  ///< one for each 16-bit operand

  explicit CudnnStaging(const CudnnCall& call);

  int64_t table_row = 0;  ///< the array of the documents' lengths, and each array of offsets
  int64_t lse = 0;
  int64_t like_q = 0;  ///< each of the padded copies of q, out, d_q and d_out
  int64_t like_k = 0;  ///< each of the padded copies of k, v, d_k and d_v

  int64_t table() const { return (kOffsetArrays + 1) * table_row; }
  int64_t total() const { return table() + lse + 4 * (like_q + like_k); }
};

/// Plans the calls for an op. For packed documents, an entry's length is the smallest power of two, from 512 on, that
/// holds the longest document, and at most the sequence length.
CudnnCall plan_cudnn_call(const AttentionShape& shape, const CudnnSetting& setting);

/// The shape with each `longest_document` that needs a different graph, shortest first. An unpacked shape has only
/// itself.
std::vector<AttentionShape> cudnn_variants(const AttentionShape& shape);

/// A bound on the staging and cuDNN's workspace together, whatever the documents.
int64_t planned_cudnn_bytes(const AttentionShape& shape, const CudnnSetting& setting);

/// Empty if cuDNN takes such an op; else why not, completing "because …".
std::string obstacle_to_cudnn(const AttentionShape& shape, const CudnnSetting& setting);

}  // namespace lockstep
