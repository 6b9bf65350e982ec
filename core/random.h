// Counter-based random numbers. Every draw is a pure function of the seed and of global coordinates, so there is no
// generator state to save, and no parallel layout can change a draw.
#pragma once

#include <Random123/philox.h>

#include <cmath>
#include <string_view>

#include "core/portable_math.h"

namespace lockstep {

/// Names one stream of random numbers. Streams form a tree: `RandomKey{seed}.fold("dropout").fold(step)`.
struct RandomKey {
  uint64_t bits = 0;

  bool operator==(const RandomKey&) const = default;

  /// The 128 bits of this stream at a 128-bit counter (Philox4x32-10).
  LOCKSTEP_PORTABLE philox4x32_ctr_t draw(uint32_t a, uint32_t b, uint32_t c, uint32_t d) const {
    return philox4x32_R(10, {{a, b, c, d}}, {{static_cast<uint32_t>(bits), static_cast<uint32_t>(bits >> 32U)}});
  }
  LOCKSTEP_PORTABLE philox4x32_ctr_t draw(int64_t index, uint32_t purpose = 0) const {
    return draw(static_cast<uint32_t>(index), static_cast<uint32_t>(index >> 32), purpose, 0);
  }

  /// An independent child stream.
  RandomKey fold(int64_t index) const {
    const philox4x32_ctr_t words = draw(index, ~0U);
    return {words.v[0] | uint64_t{words.v[1]} << 32U};
  }
  RandomKey fold(std::string_view name) const {
    RandomKey key = fold(static_cast<int64_t>(name.size()));
    for (const char letter : name) key = key.fold(static_cast<unsigned char>(letter));
    return key;
  }
};

/// Elements 4·group to 4·group + 3 of a stream of standard normal numbers.
struct NormalGroup {
  static constexpr int kSize = 4;
  float values[kSize];

  /// Box-Muller. It works in fp64, so that a GPU, which fuses multiplications with additions, rounds to the same fp32.
  LOCKSTEP_PORTABLE NormalGroup(RandomKey key, int64_t group) {
    const philox4x32_ctr_t words = key.draw(group);
    for (int i = 0; i < kSize; i += 2) {
      const double radius = sqrt(-2.0 * portable::log((words.v[i] + 0.5) * 0x1p-32));
      const portable::CosSin angle = portable::cos_sin_of_turns(words.v[i + 1] * 0x1p-32);
      values[i] = static_cast<float>(radius * angle.cos);
      values[i + 1] = static_cast<float>(radius * angle.sin);
    }
  }
};

/// The dropout mask of one site in one step, for a tensor whose rows are the tokens of whole samples laid end to end.
struct Dropout {
  /// One draw decides this many neighbouring channels (keys, in attention), 16 bits each.
  static constexpr int kGroup = 8;

  float probability = 0;
  RandomKey key;
  int64_t first_sample = 0;  ///< the index of the tensor's first sample in the global batch
  int64_t seq_length = 1;
  int64_t first_row = 0;      ///< the number of rows before this rank's shard of the tensor
  int64_t first_channel = 0;  ///< the number of channels before this rank's shard

  bool operator==(const Dropout&) const = default;
  LOCKSTEP_PORTABLE bool active() const { return probability > 0; }

  /// Writes the factors of the kGroup channels from kGroup·group on: 0 or 1 / (1 − probability). `head` is 0 outside
  /// attention.
  LOCKSTEP_PORTABLE void factors(int64_t row, int64_t head, int64_t group, float* out) const {
    row += first_row;
    const philox4x32_ctr_t words =
        key.draw(static_cast<uint32_t>(group), static_cast<uint32_t>(head), static_cast<uint32_t>(row % seq_length),
                 static_cast<uint32_t>(first_sample + row / seq_length));
    const float threshold = probability * 65536.0F;
    const float scale = 1.0F / (1.0F - probability);
    for (int i = 0; i < kGroup; ++i) {
      const uint32_t level = (words.v[i / 2] >> (i % 2 * 16)) & 0xFFFFU;
      out[i] = static_cast<float>(level) < threshold ? 0.0F : scale;
    }
  }

  /// Like `factors`, for the kGroup channels from this rank's column `first` on, which may straddle two draws.
  LOCKSTEP_PORTABLE void channel_factors(int64_t row, int64_t first, float* out) const {
    const int64_t channel = first_channel + first;
    if (channel % kGroup == 0) return factors(row, 0, channel / kGroup, out);
    float both[2 * kGroup];
    factors(row, 0, channel / kGroup, both);
    factors(row, 0, channel / kGroup + 1, both + kGroup);
    for (int i = 0; i < kGroup; ++i) out[i] = both[channel % kGroup + i];
  }
};

}  // namespace lockstep
