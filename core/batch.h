#pragma once

#include <algorithm>
#include <vector>

#include "core/integer.h"

namespace lockstep {

/// One microbatch on the host: `sequences` sequences of `seq_length` tokens, laid end to end in each vector. A sample
/// is usually one sequence. A preference pair is two, side by side.
struct Batch {
  static constexpr int32_t kNoTarget = -1;

  int64_t sequences = 0;
  int64_t seq_length = 0;
  int64_t first_sequence = 0;  ///< the index of the first sequence in the global batch

  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;  ///< kNoTarget wherever the loss is masked
  std::vector<int32_t> positions;
  std::vector<int32_t> first_visible;  ///< token i of a sequence attends to tokens first_visible[i] to i
  /// If attention resets between documents: the token at which each document starts, and then size(). Otherwise empty.
  std::vector<int32_t> document_starts;

  /// Each sequence's tokens without the padding after them; 0 for a dummy. If this is empty, none has padding.
  std::vector<int32_t> lengths;
  /// If padding was cut off: the `seq_length` before that, by which LongRoPE chooses its factors. Otherwise 0.
  int64_t uncut_length = 0;

  // What an objective may need to know beside the tokens. The lists leave the dummies out.
  bool is_validation = false;
  std::vector<int64_t> numbers;   ///< each sample's number, if the library's caller gives them
  std::vector<double> reference;  ///< under DPO, each sequence's log-probability under the reference model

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
