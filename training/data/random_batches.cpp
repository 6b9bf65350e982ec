#include "training/data/random_batches.h"

#include <algorithm>
#include <cmath>

#include "core/random.h"

namespace lockstep {
namespace {

/// Id i comes with a probability of ln((i + 2) / (i + 1)) / ln(vocabulary + 1), which falls as 1 / (i + 1.5).
int32_t zipf_token(uint32_t bits, int64_t vocabulary) {
  const double rank = std::pow(static_cast<double>(vocabulary + 1), bits * 0x1p-32);
  return static_cast<int32_t>(rank - 1);
}

int64_t log_normal_length(RandomKey key, int64_t document, int64_t mean) {
  const double normal = NormalGroup(key, document).values[0];
  return std::max<int64_t>(std::llround(static_cast<double>(mean) * std::exp(normal - 0.5)), 1);
}

std::vector<int64_t> random_document_ends(RandomKey key, int64_t seq_length, int64_t length, DocumentLengths lengths) {
  std::vector<int64_t> ends;
  for (int64_t end = 0; length > 0 && end < seq_length;) {
    end += lengths == DocumentLengths::equal ? length : log_normal_length(key, std::ssize(ends), length);
    ends.push_back(std::min(end, seq_length));
  }
  return ends;
}

}  // namespace

std::vector<Batch> random_batches(const Config& config, const BatchShare& share, int64_t document_length, int64_t step,
                                  DocumentLengths lengths) {
  const RandomKey key = random_key(config, "data").fold(step);
  const MaskOptions masks = mask_options(config);
  return make_microbatches(share, share.samples.end, masks, [&](int64_t place, Batch& batch) {
    std::vector<int32_t> tokens(share.seq_length + 1);
    for (int64_t i = place * share.sequences_per_sample; i < (place + 1) * share.sequences_per_sample; ++i) {
      int64_t index = i * std::ssize(tokens);
      for (int32_t& token : tokens) token = zipf_token(key.draw(index++).v[0], config.model.vocab_size);
      const std::vector<int64_t> ends = random_document_ends(key.fold(i), share.seq_length, document_length, lengths);
      append_sample(batch, std::span(tokens).first(share.seq_length), std::span(tokens).subspan(1), masks, ends);
    }
  });
}

}  // namespace lockstep
