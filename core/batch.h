#pragma once

#include <algorithm>
#include <vector>

#include "core/integer.h"

namespace lockstep {

/// One microbatch on the host: `sequences` samples of `seq_length` tokens, laid end to end in each vector.
struct Batch {
  static constexpr int32_t kNoTarget = -1;

  int64_t sequences = 0;
  int64_t seq_length = 0;
  int64_t first_sample = 0;  ///< the index of the first sample in the global batch

  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;  ///< kNoTarget wherever the loss is masked
  std::vector<int32_t> positions;
  std::vector<int32_t> first_visible;  ///< token i of a sequence attends to tokens first_visible[i] to i
  /// If attention resets between documents: the token at which each document starts, and then size(). Otherwise empty.
  std::vector<int32_t> document_starts;

  /// Each sample's tokens without the padding after them; 0 for a dummy. If this is empty, no sample has padding.
  std::vector<int32_t> lengths;

  int64_t length_of(int64_t sample) const { return lengths.empty() ? seq_length : lengths[sample]; }
  int64_t size() const { return sequences * seq_length; }
  /// The length of the longest document, in tokens; 0 if attention does not reset.
  int64_t longest_document() const {
    int64_t longest = 0;
    for (size_t i = 1; i < document_starts.size(); ++i)
      longest = std::max<int64_t>(longest, document_starts[i] - document_starts[i - 1]);
    return longest;
  }
};

}  // namespace lockstep
