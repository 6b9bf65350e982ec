#pragma once

#include "data/tokenizer/tokenizer.h"
#include "lockstep/model.h"
#include "training/library/meetings.h"
#include "training/model_shard.h"

namespace lockstep {

/// The library's `Model`, over one rank's shard. All that it is given by reference must outlive it.
class ShardedModel : public Model {
 public:
  /// `tokenizer` may be null. `stops` are the ids that end a generation.
  ShardedModel(RankContext& rank, ModelShard& shard, Meetings& meetings, std::shared_ptr<const Tokenizer> tokenizer,
               std::vector<int32_t> stops)
      : rank_(rank), shard_(shard), meetings_(meetings), tokenizer_(std::move(tokenizer)), stops_(std::move(stops)) {}

  int64_t vocab_size() const override { return rank_.config.model.vocab_size; }
  int64_t seq_length() const override { return rank_.config.data.seq_length; }

  std::vector<int32_t> encode(std::string_view text) const override { return tokenizer().encode_start(text); }
  std::vector<int32_t> encode_chat(std::span<const ChatMessage> messages) const override;
  std::string decode(std::span<const int32_t> ids) const override { return tokenizer().decode(ids); }
  int32_t eos_token() const override { return tokenizer().eod_token(); }

  std::vector<std::vector<float>> score(std::span<const Sequence> sequences) override;
  std::vector<int32_t> generate(std::span<const int32_t> prompt, int64_t most_tokens,
                                const Sampling& sampling) override;

 private:
  const Tokenizer& tokenizer() const;
  /// This data-parallel replica's share of the sequences.
  std::vector<Batch> batches_of(std::span<const Sequence> sequences) const;

  RankContext& rank_;
  ModelShard& shard_;
  Meetings& meetings_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::vector<int32_t> stops_;
};

}  // namespace lockstep
