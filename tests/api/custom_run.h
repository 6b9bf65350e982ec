// What the tests of the library's callbacks, data, loss and model share.
#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "lockstep/train.h"
#include "tests/support/files.h"

namespace lockstep::test {

/// A sequence of 2 to 16 ids below 20, of which the first few have no label.
inline Sequence numbered_sequence(int64_t number) {
  std::mt19937 random(number);
  std::vector<int32_t> prompt(1 + random() % 4);
  std::vector<int32_t> completion(2 + random() % 12);
  for (std::vector<int32_t>* ids : {&prompt, &completion})
    std::ranges::generate(*ids, [&] { return static_cast<int32_t>(random() % 20); });
  return sequence_of(prompt, completion);
}

/// Six bitwise steps of four `numbered_sequence`s.
inline TrainRequest small_request(const std::string& run_dir, const std::vector<std::string>& more = {}) {
  TrainRequest request{
      .overrides = {"run.dir=" + run_dir, "run.device=cpu", "run.threads=1", "run.bitwise=true", "model.num_layers=2",
                    "model.hidden_size=16", "model.num_attention_heads=4", "model.vocab_size=20", "data.seq_length=16",
                    "training.train_iters=6", "training.global_batch_size=4", "optimizer.lr=0.01",
                    "monitoring.peak_tflops=1", "monitoring.tensorboard=false"},
      .data = {"numbers", [](int64_t number) { return std::vector{numbered_sequence(number)}; }}};
  request.overrides.insert(request.overrides.end(), more.begin(), more.end());
  return request;
}

inline double plain_cross_entropy(const ScoredSample& sample) {
  std::ranges::fill(sample.sequences[0].weights, 1);
  return -sample.sequences[0].log_prob();
}

/// Of the weights and the optimizer's state at a step below 10.
inline std::string digest_of(const std::string& run_dir, int step = 6) {
  return nlohmann::json::parse(
      read_bytes(run_dir + "/checkpoints/step-0000000" + std::to_string(step) + "/manifest.json"))["digest"];
}

/// The message of the TrainError that the request must end in.
inline std::string error_of(const TrainRequest& request) {
  try {
    train(request);
  } catch (const TrainError& error) {
    return error.what();
  }
  return "there was no error";
}

}  // namespace lockstep::test
