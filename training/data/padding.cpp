#include "training/data/padding.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

namespace lockstep {

int64_t padded_length(const Config& config, int64_t longest) {
  const int64_t most = config.data.seq_length;
  // The ranks that share a microbatch's tokens divide the heads, and FP8's GEMMs take multiples of 16.
  const int64_t unit = std::gcd(most, std::lcm(config.model.num_attention_heads, ops::kFp8Multiple));
  const int64_t units = ceil_div(std::max<int64_t>(longest, 1), unit);
  const int64_t step = std::max<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(units))) / 8, 1);
  return std::min(round_up(units, step) * unit, most);
}

void cut_padding(std::vector<Batch>& batches, const Config& config, World& world) {
  std::array longest = {0.0};
  for (const Batch& batch : batches) longest[0] = std::max<double>(longest[0], std::ranges::max(batch.lengths));
  world.max(longest);
  for (Batch& batch : batches) cut_padding(batch, padded_length(config, static_cast<int64_t>(longest[0])));
}

}  // namespace lockstep
