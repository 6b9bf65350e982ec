#include "data/masks.h"

#include <algorithm>

#include "core/error.h"
#include "core/ops/scalar_math.h"

namespace lockstep {

void append_sample(Batch& batch, std::span<const int32_t> tokens, std::span<const int32_t> labels,
                   const MaskOptions& options, std::span<const int64_t> example_ends) {
  require(std::ssize(tokens) == batch.seq_length && labels.size() == tokens.size(),
          "a sample needs {} tokens and labels, not {} and {}", batch.seq_length, tokens.size(), labels.size());
  const bool is_packed = !example_ends.empty();
  const bool resets_positions = is_packed || options.reset_position_ids;
  const bool resets_attention = is_packed || options.reset_attention_mask;
  int32_t document_start = 0;
  for (int32_t i = 0; i < batch.seq_length; ++i) {
    const bool is_eod = tokens[i] == options.eod_token;
    const bool ends_document = is_packed ? std::ranges::binary_search(example_ends, i + 1) : is_eod;
    batch.tokens.push_back(tokens[i]);
    batch.labels.push_back(is_eod && options.eod_mask_loss ? Batch::kNoTarget : labels[i]);
    batch.positions.push_back(resets_positions ? i - document_start : i);
    batch.first_visible.push_back(resets_attention ? document_start : 0);
    if (options.lists_documents() && ((resets_attention && ends_document) || i + 1 == batch.seq_length)) {
      if (batch.document_starts.empty()) batch.document_starts.push_back(0);
      batch.document_starts.push_back(static_cast<int32_t>(batch.tokens.size()));
    }
    if (ends_document) document_start = i + 1;
  }
  batch.lengths.push_back(static_cast<int32_t>(is_packed ? example_ends.back() : batch.seq_length));
  ++batch.sequences;
}

void append_padded(Batch& batch, std::span<const int32_t> tokens, std::span<const int32_t> labels,
                   const MaskOptions& options) {
  std::vector<int32_t> all_tokens(tokens.begin(), tokens.end());
  std::vector<int32_t> all_labels(labels.begin(), labels.end());
  all_tokens.resize(std::max<size_t>(batch.seq_length, tokens.size()));
  all_labels.resize(all_tokens.size(), Batch::kNoTarget);
  append_sample(batch, all_tokens, all_labels, options);
  batch.lengths.back() = static_cast<int32_t>(tokens.size());
}

void append_dummy(Batch& batch, const MaskOptions& options) { append_padded(batch, {}, {}, options); }

Batch part_of_batch(const Batch& batch, Range sequences, int64_t length) {
  Batch part{
      .sequences = sequences.size(), .seq_length = length, .first_sequence = batch.first_sequence + sequences.begin};
  for (int64_t sequence = sequences.begin; sequence < sequences.end; ++sequence) {
    for (const auto member : {&Batch::tokens, &Batch::labels, &Batch::positions, &Batch::first_visible}) {
      const auto first = (batch.*member).begin() + sequence * batch.seq_length;
      (part.*member).insert((part.*member).end(), first, first + length);
    }
    part.lengths.push_back(static_cast<int32_t>(std::min(batch.length_of(sequence), length)));
  }
  return part;
}

void cut_padding(Batch& batch, int64_t length) {
  require(batch.document_starts.empty() && std::ranges::max(batch.lengths) <= length,
          "a length of {} would cut off more than padding", length);
  Batch shorter = part_of_batch(batch, {0, batch.sequences}, length);
  shorter.uncut_length = batch.seq_length;
  shorter.is_validation = batch.is_validation;
  shorter.numbers = std::move(batch.numbers);
  shorter.reference = std::move(batch.reference);
  batch = std::move(shorter);
}

int64_t count_targets(const Batch& batch) {
  return std::ranges::count_if(batch.labels, [](int32_t label) { return label != Batch::kNoTarget; });
}

int64_t sum_of_squared_lengths(const Batch& batch, int64_t window) {
  int64_t sum = 0;  // n² is the sum of the first n odd numbers
  for (int64_t i = 0; i < std::ssize(batch.first_visible); ++i) {
    const int64_t position = i % batch.seq_length;
    sum += 2 * (position - ops::first_key_in_window(batch.first_visible[i], position, window)) + 1;
  }
  return sum;
}

std::vector<int32_t> first_visible_in_window(const Batch& batch, int64_t window) {
  std::vector<int32_t> first = batch.first_visible;
  for (int64_t i = 0; i < std::ssize(first); ++i)
    first[i] = static_cast<int32_t>(ops::first_key_in_window(first[i], i % batch.seq_length, window));
  return first;
}

}  // namespace lockstep
