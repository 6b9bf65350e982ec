#include "data/batches.h"

#include <algorithm>

namespace lockstep {

std::vector<Batch> make_microbatches(const BatchShare& share, int64_t real_samples, const MaskOptions& masks,
                                     SampleReader read) {
  std::vector<Batch> batches;
  const int64_t end = std::min(share.samples.end, real_samples);
  for (int64_t first = share.samples.begin; first < end; first += share.micro_batch_size) {
    Batch& batch = batches.emplace_back(
        Batch{.seq_length = share.seq_length, .first_sequence = first * share.sequences_per_sample});
    for (int64_t place = first; place < std::min(first + share.micro_batch_size, end); ++place) read(place, batch);
    while (batch.sequences < share.micro_batch_size * share.sequences_per_sample) append_dummy(batch, masks);
  }
  return batches;
}

}  // namespace lockstep
