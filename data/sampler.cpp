#include "data/sampler.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep {
namespace {

Range documents_of(const CorpusPart& part, int64_t seq_length) {
  require(part.tokens.size() > seq_length, "a sample of length {} needs more tokens than {}", seq_length,
          part.tokens.size());
  return {part.corpus->document_at(part.tokens.begin), part.corpus->document_at(part.tokens.end - 1) + 1};
}

}  // namespace

Sampler::Sampler(CorpusPart part, int64_t seq_length, int64_t vocab_size, RandomKey key, Tail tail)
    : part_(part),
      seq_length_(seq_length),
      vocab_size_(vocab_size),
      key_(key),
      samples_(tail == Tail::padded ? ceil_div(part.tokens.size() - 1, seq_length)
                                    : (part.tokens.size() - 1) / seq_length),
      documents_(documents_of(part, tail == Tail::padded ? 1 : seq_length)),
      epoch_(make_epoch(0)) {}

int64_t Sampler::read(int64_t sample, std::span<int32_t> tokens) {
  require(std::ssize(tokens) <= seq_length_ + 1, "a sample has {} tokens, not {}", seq_length_ + 1, tokens.size());
  if (sample / samples_per_epoch() != epoch_.number) epoch_ = make_epoch(sample / samples_per_epoch());
  const int64_t position = epoch_.samples[sample % samples_per_epoch()] * seq_length_;

  const int64_t count = std::min(std::ssize(tokens), part_.tokens.size() - position);
  tokens = tokens.first(count);

  const int64_t entry = std::ranges::upper_bound(epoch_.starts, position) - epoch_.starts.begin() - 1;
  int64_t to_skip = position - epoch_.starts[entry];
  for (int64_t place = entry * kStride; !tokens.empty(); ++place) {
    if (place >= documents_.size()) refuse("the index of {} has changed since it was opened", part_.corpus->name());
    const Range document = tokens_of(epoch_, place);
    const int64_t skipped = std::min(to_skip, document.size());
    const int64_t taken = std::min(document.size() - skipped, std::ssize(tokens));
    if (taken > 0) part_.corpus->read_checked(document.begin + skipped, tokens.first(taken), vocab_size_);
    tokens = tokens.subspan(taken);
    to_skip -= skipped;
  }
  return count;
}

void Sampler::append_to(Batch& batch, int64_t sample, const MaskOptions& masks) {
  std::vector<int32_t> tokens(batch.seq_length + 1);
  const int64_t count = read(sample, tokens);
  append_text(batch, tokens, masks);
  std::fill_n(batch.labels.rbegin(), std::ssize(tokens) - count, Batch::kNoTarget);
}

Sampler::Epoch Sampler::make_epoch(int64_t number) const {
  const RandomKey key = key_.fold(number);
  Epoch epoch{number, {documents_.size(), key.fold("documents")}, {samples_per_epoch(), key.fold("samples")}};
  const std::string name = fmt::format("starts {} {} {} {}", kStride, key.bits, part_.tokens.begin, part_.tokens.end);
  epoch.starts = part_.corpus->remembered(name, [&] {
    std::vector<int64_t> starts;
    int64_t position = 0;
    for (int64_t place = 0; place < documents_.size(); ++place) {
      if (place % kStride == 0) starts.push_back(position);
      position += tokens_of(epoch, place).size();
    }
    return starts;
  });
  return epoch;
}

Range Sampler::tokens_of(const Epoch& epoch, int64_t place) const {
  const int64_t document = documents_.begin + epoch.documents[place];
  return {std::max(part_.corpus->start_of(document), part_.tokens.begin),
          std::min(part_.corpus->start_of(document + 1), part_.tokens.end)};
}

}  // namespace lockstep
