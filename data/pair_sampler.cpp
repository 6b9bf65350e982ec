#include "data/pair_sampler.h"

#include <algorithm>

#include "core/error.h"

namespace lockstep {

PairSampler::PairSampler(CorpusPart part, int64_t seq_length, int64_t vocab_size, RandomKey key,
                         const Selection& selection)
    : ExampleSource(*part.corpus, seq_length, vocab_size, key) {
  const auto length_of = [&](int64_t document) {
    const auto [chosen, rejected] = sides_of(document);
    return std::max(chosen.tokens.size(), rejected.tokens.size());
  };
  const auto still_differs = [&](int64_t document) {
    const auto [chosen, rejected] = sides_of(document);
    return read(chosen) != read(rejected);
  };
  select(part.tokens, selection, length_of, still_differs);
}

void PairSampler::append_to(Batch& batch, int64_t sample, const MaskOptions& masks) {
  for (const Side& side : sides_of(identity_of(sample))) {
    const std::vector<int32_t> ids = read(side);
    std::vector<int32_t> labels(ids.begin() + 1, ids.end());
    std::fill_n(labels.begin(), std::min(side.prompt, std::ssize(ids)) - 1, Batch::kNoTarget);
    append_padded(batch, std::span(ids).first(labels.size()), labels, masks);
  }
}

std::array<PairSampler::Side, 2> PairSampler::sides_of(int64_t document) const {
  const int64_t first = corpus_.start_of(document);
  std::vector<std::uint8_t> is_response(corpus_.start_of(document + 1) - first);
  corpus_.read_response_flags(first, is_response);
  std::vector<int64_t> edges;  // between the prompt, the chosen completion, the prompt again and the rejected one
  for (int64_t i = 1; i < std::ssize(is_response); ++i) {
    if (is_response[i] != is_response[i - 1]) edges.push_back(i);
  }
  if (edges.size() != 3 || is_response[0] != 0)
    refuse("{} is damaged: document {} is not a preference pair", corpus_.name(), document);
  return {Side{{first, first + edges[1]}, edges[0]},
          Side{{first + edges[1], first + std::ssize(is_response)}, edges[2] - edges[1]}};
}

std::vector<int32_t> PairSampler::read(const Side& side) const {
  std::vector<int32_t> ids(std::min(side.tokens.size(), seq_length_));
  corpus_.read_checked(side.tokens.begin, ids, vocab_size_);
  return ids;
}

}  // namespace lockstep
