#pragma once

#include <cstdint>
#include <vector>

namespace lockstep {

enum class RopeType : std::uint8_t { rope, yarn, longrope };

/// How RoPE is stretched for longer sequences than those of `original_length`, which the model first trained on.
///
///   rope      Every frequency is divided by `factor`. With an `original_length` it is Llama 3's rule: a frequency
///             that makes fewer than `low_turns` turns in that length is divided, one that makes more than `high_turns`
///             is kept, and those between are interpolated by their turns.
///   yarn      The same between `beta_slow` and `beta_fast` turns, but interpolated by the channel's index.
///   longrope  Frequency i is divided by `short_factors[i]`, or in a longer sequence by `long_factors[i]`.
///
/// The last two also multiply the sines and cosines, by an amplitude that grows with `factor`.
struct RotaryScaling {
  RopeType type = RopeType::rope;
  double factor = 1;
  int64_t original_length = 0;
  double low_turns = 1;
  double high_turns = 4;
  double beta_slow = 1;
  double beta_fast = 32;
  bool truncates = true;        ///< YaRN's interpolation begins and ends on whole channels
  double attention_factor = 0;  ///< the amplitude; 0: derived from `factor`
  std::vector<double> short_factors;
  std::vector<double> long_factors;

  bool is_none() const { return type == RopeType::rope && factor == 1; }
  bool operator==(const RotaryScaling&) const = default;
};

/// Rotary position embeddings. Layers with equal specs share one table of sines and cosines.
struct RotarySpec {
  int64_t channels = 0;  ///< how many of each head's channels rotate, from the first on
  double base = 0;
  RotaryScaling scaling;

  /// Whether a sequence of this length takes LongRoPE's long factors.
  bool is_long(int64_t seq_length) const {
    return scaling.type == RopeType::longrope && seq_length > scaling.original_length;
  }
  /// Each pair of channels' turns for each position. They have the same bits on every processor, as has `amplitude`.
  std::vector<double> frequencies(int64_t seq_length) const;
  double amplitude() const;

  bool operator==(const RotarySpec&) const = default;
};

}  // namespace lockstep
