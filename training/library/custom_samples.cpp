#include "training/library/custom_samples.h"

#include <algorithm>

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/text.h"
#include "training/library/meetings.h"

namespace lockstep {
namespace {

void check_pair(const Sequence& chosen, const Sequence& rejected) {
  const auto has_no_label = [](const Sequence& side) { return std::ranges::max(side.labels) < 0; };
  if (has_no_label(chosen) || has_no_label(rejected))
    refuse("nothing can be learnt from the pair, because its {} side has no label",
           has_no_label(chosen) ? "chosen" : "rejected");
  if (chosen.tokens == rejected.tokens && chosen.labels == rejected.labels)
    refuse("nothing can be learnt from the pair, because its two sides are identical");
}

}  // namespace

void check_sequence(const Sequence& sequence, int64_t vocab_size, int64_t seq_length) {
  const int64_t length = std::ssize(sequence.tokens);
  if (length == 0 || length > seq_length)
    refuse("a sequence has {}, and must have from 1 to data.seq_length, which is {}", count_of(length, "token"),
           seq_length);
  if (std::ssize(sequence.labels) != length) {
    refuse("a sequence has {} and {}; each token needs a label, which may be kNoLabel", count_of(length, "token"),
           count_of(std::ssize(sequence.labels), "label"));
  }
  const auto [lowest, highest] = std::ranges::minmax(sequence.tokens);
  const int32_t largest = std::max(highest, std::ranges::max(sequence.labels));
  if (lowest < 0 || largest >= vocab_size)
    refuse("a sequence has the id {}, but the vocabulary's run from 0 to {}", lowest < 0 ? lowest : largest,
           vocab_size - 1);
}

void append_sequence(Batch& batch, const Sequence& sequence, const MaskOptions& masks) {
  std::vector<int32_t> labels(std::min(std::ssize(sequence.labels), batch.seq_length));
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = std::max(sequence.labels[i], Batch::kNoTarget);
  append_padded(batch, std::span(sequence.tokens).first(labels.size()), labels, masks);
}

double checksum_of_last(const Batch& batch, int64_t count) {
  Checksum checksum;
  for (int64_t i = batch.sequences - count; i < batch.sequences; ++i) {
    for (const std::vector<int32_t>* ids : {&batch.tokens, &batch.labels})
      checksum.add(std::as_bytes(std::span(*ids).subspan(i * batch.seq_length, batch.length_of(i))));
  }
  return 1 + checksum_as_double(checksum.text());
}

void CustomSamples::append_to(Batch& batch, int64_t sample, const MaskOptions& masks) {
  const auto place = [&] { return fmt::format("sample {} of the custom data '{}'", sample, data_->name); };
  std::vector<Sequence> sequences;
  const std::string failure = failure_of("its function", [&] { sequences = data_->sample(sample); });
  if (!failure.empty()) fail("{}: {}", place(), failure);
  with_context(place(), [&] {
    if (std::ssize(sequences) != data_->sequences_per_sample) {
      refuse("it has {}, but sequences_per_sample is {}", count_of(std::ssize(sequences), "sequence"),
             data_->sequences_per_sample);
    }
    for (const Sequence& sequence : sequences) check_sequence(sequence, vocab_size_, seq_length_);
    if (are_pairs_) check_pair(sequences[0], sequences[1]);
  });
  for (const Sequence& sequence : sequences) append_sequence(batch, sequence, masks);
}

}  // namespace lockstep
