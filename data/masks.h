// Loss masks, position ids and attention boundaries for samples that hold several documents.
#pragma once

#include <span>
#include <vector>

#include "core/batch.h"

namespace lockstep {

/// How document boundaries affect a sample. An end-of-document (EOD) token belongs to the document that it ends. The
/// switches are independent.
struct MaskOptions {
  int32_t eod_token = -1;
  bool reset_position_ids = false;    ///< positions restart at 0 with each document
  bool reset_attention_mask = false;  ///< a token attends only to its own document
  bool eod_mask_loss = false;         ///< no loss where the *input* is the end-of-document token
  bool has_examples = false;          ///< some samples may be packed examples, so every sample lists its documents

  /// Whether batches get `document_starts`, the `cu_seqlens` of variable-length attention.
  bool lists_documents() const { return reset_attention_mask || has_examples; }
};

/// Appends a sample to the batch; `tokens` and `labels` are both [seq_length]. A label of Batch::kNoTarget stays
/// masked. If `example_ends` is not empty, position ids and attention restart at those offsets, and only there,
/// and what follows the last is padding.
void append_sample(Batch& batch, std::span<const int32_t> tokens, std::span<const int32_t> labels,
                   const MaskOptions& options, std::span<const int64_t> example_ends = {});

/// Appends a next-token prediction sample from `tokens`, [seq_length + 1]: the inputs are all but the last token, and
/// the labels all but the first.
inline void append_text(Batch& batch, std::span<const int32_t> tokens, const MaskOptions& options) {
  append_sample(batch, tokens.first(tokens.size() - 1), tokens.subspan(1), options);
}

/// Appends a sequence of up to `seq_length` tokens, and pads it. There is a label for each token.
void append_padded(Batch& batch, std::span<const int32_t> tokens, std::span<const int32_t> labels,
                   const MaskOptions& options);

/// Appends a padding sample whose labels are all masked, as is needed to fill the last validation batch.
void append_dummy(Batch& batch, const MaskOptions& options);

/// The first `length` tokens of some of the batch's sequences, with only their ids, labels, positions, masks and
/// lengths.
Batch part_of_batch(const Batch& batch, Range sequences, int64_t length);
/// Shortens every sequence to `length`, which must cut off only padding. The batch must have no `document_starts`.
void cut_padding(Batch& batch, int64_t length);

/// The number of labels that the loss covers.
int64_t count_targets(const Batch& batch);
/// Σ length² over the documents if attention resets at documents, and otherwise over whole samples. Attention's FLOPs
/// are proportional to it. A sliding `window` (0: none) subtracts the query-key pairs that it masks.
int64_t sum_of_squared_lengths(const Batch& batch, int64_t window = 0);

/// `batch.first_visible`, narrowed by a sliding window as the attention op does it.
std::vector<int32_t> first_visible_in_window(const Batch& batch, int64_t window);

}  // namespace lockstep
