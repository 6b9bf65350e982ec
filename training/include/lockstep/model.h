// A model that scores and generates: a stored one, or the one that a run is training.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/data.h"

namespace lockstep {

/// How a token is drawn: the logits are divided by the temperature, cut to the top k, and then to the top p.
struct Sampling {
  double temperature = 0;  ///< 0: greedy decoding, where the lowest id wins a tie
  int64_t top_k = 0;       ///< 0: keep all tokens
  double top_p = 1;        ///< keeps the fewest tokens whose probabilities add up to this
  int64_t seed = 0;        ///< the same seed draws the same random numbers
};

struct ChatMessage {
  std::string role;  ///< "system", "user" or "assistant"
  std::string content;
};

/// If the model is shared among ranks, all of them must call `score` and `generate` together, with the same arguments,
/// and all get the result. Calls that differ end in an exception, not in a hang. No method applies dropout, and each
/// throws std::runtime_error for arguments that it cannot use.
class Model {
 public:
  virtual ~Model() = default;

  virtual int64_t vocab_size() const = 0;
  /// The longest sequence that `score` takes. `generate` sees at most so many of the latest tokens.
  virtual int64_t seq_length() const = 0;

  // These four need the model's tokenizer.

  /// The ids of a text that begins a document, with any BOS token and without EOS.
  virtual std::vector<int32_t> encode(std::string_view text) const = 0;
  /// The ids of a conversation under the chat template, up to where the assistant's next answer begins.
  virtual std::vector<int32_t> encode_chat(std::span<const ChatMessage> messages) const = 0;
  /// The text of the ids, without special tokens.
  virtual std::string decode(std::span<const int32_t> ids) const = 0;
  virtual int32_t eos_token() const = 0;

  /// For each token of each sequence, log p(label); 0 where there is no label.
  virtual std::vector<std::vector<float>> score(std::span<const Sequence> sequences) = 0;
  /// Up to `most_tokens` ids that follow `prompt`. If an EOS or end-of-turn token comes sooner, it is the last of them.
  virtual std::vector<int32_t> generate(std::span<const int32_t> prompt, int64_t most_tokens,
                                        const Sampling& sampling) = 0;
};

/// Loads a run's newest checkpoint, a checkpoint, or a Hugging Face folder or hub id. `overrides` are those that
/// `lockstep generate` takes, such as "run.precision=fp32". Throws the TrainError of lockstep/train.h.
///
/// Under a launcher every process must call it. Each gets a whole model of its own, which it may use at any time and
/// alone, unless "parallel.tensor" or "parallel.pipeline" shares one among them.
std::unique_ptr<Model> load_model(const std::string& name, const std::vector<std::string>& overrides = {});

}  // namespace lockstep
