#include "data/example_sampler.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/error.h"

namespace lockstep {

ExampleSampler::ExampleSampler(CorpusPart part, int64_t seq_length, int64_t vocab_size, RandomKey key,
                               const Selection& selection)
    : ExampleSource(*part.corpus, seq_length, vocab_size, key) {
  select(
      part.tokens, selection, [&](int64_t document) { return whole_length_of(document); },
      [&](int64_t document) { return has_a_target_that_fits(document); });
  for (const int64_t document : documents_) packed_tokens_ += length_of(document);
  pack();
}

bool ExampleSampler::has_a_target_that_fits(int64_t document) const {
  std::vector<std::uint8_t> is_response(seq_length_);
  corpus_.read_response_flags(corpus_.start_of(document) + 1, is_response);
  return std::ranges::max(is_response) > 0;
}

void ExampleSampler::pack() {
  std::vector<int64_t> documents = documents_;
  // Examples of equal length are shuffled, so that neighbours in the file are not packed together.
  const Permutation ties(corpus_.documents(), key_.fold("packing"));
  std::vector<std::pair<int64_t, int64_t>> keys(corpus_.documents());
  for (const int64_t document : documents) keys[document] = {-length_of(document), ties[document]};
  std::ranges::sort(documents, {}, [&](int64_t document) { return keys[document]; });

  std::multimap<int64_t, int64_t> samples_by_room;
  std::vector<int64_t> sample_of;
  sample_of.reserve(documents.size());
  sample_starts_ = {0};
  for (const int64_t document : documents) {
    auto best = samples_by_room.lower_bound(length_of(document));
    if (best == samples_by_room.end()) {
      best = samples_by_room.emplace(seq_length_, samples_per_epoch());
      sample_starts_.push_back(0);
    }
    auto sample = samples_by_room.extract(best);
    sample_of.push_back(sample.mapped());
    ++sample_starts_[sample.mapped() + 1];
    sample.key() -= length_of(document);
    samples_by_room.insert(std::move(sample));
  }
  std::partial_sum(sample_starts_.begin(), sample_starts_.end(), sample_starts_.begin());
  std::vector<int64_t> next = sample_starts_;
  for (size_t i = 0; i < documents.size(); ++i) documents_[next[sample_of[i]]++] = documents[i];
}

void ExampleSampler::append_to(Batch& batch, int64_t sample, const MaskOptions& masks) {
  require(batch.seq_length == seq_length_, "examples are packed for a length of {}, not {}", seq_length_,
          batch.seq_length);
  const int64_t packed = place_in_epoch(sample);

  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;
  std::vector<int64_t> ends;
  for (int64_t i = sample_starts_[packed]; i < sample_starts_[packed + 1]; ++i) {
    const int64_t length = length_of(documents_[i]);
    if (length < 1 || length > seq_length_ - std::ssize(tokens))
      refuse("the index of {} has changed since it was opened", corpus_.name());
    std::vector<int32_t> ids(length + 1);
    std::vector<std::uint8_t> is_response(ids.size());
    corpus_.read_checked(corpus_.start_of(documents_[i]), ids, vocab_size_);
    corpus_.read_response_flags(corpus_.start_of(documents_[i]), is_response);
    tokens.insert(tokens.end(), ids.begin(), ids.end() - 1);
    for (size_t next = 1; next < ids.size(); ++next)
      labels.push_back(is_response[next] != 0 ? ids[next] : Batch::kNoTarget);
    ends.push_back(std::ssize(tokens));
  }
  tokens.resize(seq_length_, std::max(masks.eod_token, 0));
  labels.resize(seq_length_, Batch::kNoTarget);
  append_sample(batch, tokens, labels, masks, ends);
}

}  // namespace lockstep
