// A source of training data of your own.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace lockstep {

/// The label of a token after which nothing is to be predicted. Any other negative number means the same.
inline constexpr int32_t kNoLabel = -1;

/// A model's input, and what it is to predict.
struct Sequence {
  std::vector<int32_t> tokens;  ///< from one to `data.seq_length` ids; Lockstep adds the padding
  std::vector<int32_t> labels;  ///< for each token, the id that is to follow it, or `kNoLabel`
};

/// The sequence that predicts `completion` after `prompt`, which must not be empty.
inline Sequence sequence_of(std::span<const int32_t> prompt, std::span<const int32_t> completion) {
  Sequence sequence{{prompt.begin(), prompt.end()}, std::vector(prompt.size(), kNoLabel)};
  if (prompt.empty() || completion.empty()) return sequence;
  sequence.tokens.insert(sequence.tokens.end(), completion.begin(), completion.end() - 1);
  sequence.labels.pop_back();
  sequence.labels.insert(sequence.labels.end(), completion.begin(), completion.end());
  return sequence;
}

/// Samples as a function of their number. With a global batch of B, step 1 trains on the numbers from 0 to B − 1, step
/// 2 on the next B, and so on. A checkpoint records how far that count has come, and nothing else of the data.
///
/// A rank asks only for its own data-parallel replica's samples, and may ask again. So a number must give the same
/// sample on every rank, each time, and after a resume. Then no layout and no resume changes the training. Ranks
/// that get different samples end the run with an error.
struct CustomData {
  /// A resume under another name needs `checkpoint.accept_new_data`, and starts again from number 0.
  std::string name = {};
  /// Returns `sequences_per_sample` sequences. It is called on the training thread, after the step's `before_step`.
  /// Under `training.objective: dpo` it is also called before a job's first step, for all the pairs of the run.
  std::function<std::vector<Sequence>(int64_t number)> sample = {};
  /// The samples in an epoch; 0 if there is no such thing. Training's numbers go on counting past it, and nothing is
  /// shuffled. Validation data needs it, and is asked for the numbers below it.
  int64_t samples = 0;
  /// A loss sees a sample's sequences together. Under `training.objective: dpo` they are two: chosen, then rejected.
  int64_t sequences_per_sample = 1;
};

}  // namespace lockstep
