#pragma once

#include <array>
#include <map>
#include <unordered_map>

#include "training/data/datasets.h"

namespace lockstep {

/// The log-probabilities of preference pairs under DPO's reference model, as far as they are known. A pair goes by its
/// dataset's contents and its place there, so its scores hold in every epoch, split and blend.
///
/// As text, each pair is a line with a checksum, so a line that a crash has torn is only a pair that is not known.
class ReferenceScores {
 public:
  struct Scores {
    std::array<double, 2> sides{};  ///< of the chosen and of the rejected completion
    double checksum = 0;            ///< of the pair's tokens, if the library's caller gave them
  };

  /// Null if the pair is not known.
  const Scores* find(const DrawnSample& pair) const;
  /// Adds a pair that is not known yet, and returns its line.
  std::string add(const DrawnSample& pair, const Scores& scores);
  void add_lines(std::string_view text);

 private:
  std::map<std::string, std::unordered_map<int64_t, Scores>> by_dataset_;
};

}  // namespace lockstep
