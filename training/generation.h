// Autoregressive text generation with a KV cache, on any parallel layout.
#pragma once

#include "data/tokenizer/tokenizer.h"
#include "lockstep/model.h"
#include "training/model_shard.h"

namespace lockstep {

/// Samples a token. `index` counts the tokens generated so far, and with the seed decides the random number. The logits
/// must be finite.
int32_t draw_token(std::span<const float> logits, const Sampling& sampling, int64_t index);

/// The logits [vocabulary] of the token that follows the one sequence in `batch`. Collective over all ranks, which must
/// all pass the same sequence.
std::vector<float> next_logits(RankContext& rank, ModelShard& model, const Batch& batch, KvCache& cache);

/// Incremental decoding with a KV cache. The model sees at most `data.seq_length` tokens: when the text outgrows that
/// window, the cache is refilled from the window's last half.
class Decoder {
 public:
  /// The cache need not be larger than the `longest_text`.
  Decoder(RankContext& rank, ModelShard& model, int64_t longest_text = std::numeric_limits<int64_t>::max())
      : rank_(rank), model_(model), cache_(rank.backend, std::min(rank.config.data.seq_length, longest_text)) {}

  /// The logits of the token after `text`. From the second call on, `text` must be the previous call's text plus one
  /// token. Collective over all ranks.
  std::vector<float> logits_after(std::span<const int32_t> text);

 private:
  RankContext& rank_;
  ModelShard& model_;
  KvCache cache_;
  Range window_;  ///< the tokens that are in the cache
};

/// The prompt's token ids. A prompt without tokens becomes the end-of-document (EOS) token, so that generation starts a
/// new document. An id outside the vocabulary is refused.
std::vector<int32_t> encode_prompt(const Config& config, const Tokenizer& tokenizer, const std::string& prompt);

/// Refuses an encoded prompt that has an id outside the vocabulary.
void check_prompt(const Config& config, std::span<const int32_t> ids);

/// Generates up to `count` tokens after `text`, and passes each to `emit`. It ends early at `data.eod_token` or one of
/// `stops`, which is returned and not emitted. Collective over all ranks.
std::optional<int32_t> generate(RankContext& rank, ModelShard& model, std::vector<int32_t> text, int64_t count,
                                const Sampling& sampling, std::span<const int32_t> stops,
                                FunctionRef<void(int32_t)> emit);

/// Refuses, before any training, a config whose `sample` section asks for text that could not be generated. `tokenizer`
/// may be null.
void check_sample_request(const Config& config, const Tokenizer* tokenizer);
/// Returns `sample.prompt` followed by its greedy continuation. Collective over all ranks.
std::string greedy_sample(RankContext& rank, ModelShard& model, const Tokenizer& tokenizer);

}  // namespace lockstep
