#include "training/library/sharded_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "training/data/padding.h"
#include "training/forward_pass.h"
#include "training/generation.h"
#include "training/library/custom_samples.h"

namespace lockstep {
namespace {

void check_sampling(const Sampling& sampling) {
  if (!std::isfinite(sampling.temperature) || sampling.temperature < 0 || sampling.top_k < 0)
    refuse("the temperature and top_k must be 0 or more, not {} and {}", sampling.temperature, sampling.top_k);
  if (std::isnan(sampling.top_p) || sampling.top_p <= 0 || sampling.top_p > 1)
    refuse("top_p must be above 0 and at most 1, not {}", sampling.top_p);
}

}  // namespace

const Tokenizer& ShardedModel::tokenizer() const {
  if (!tokenizer_) refuse("the model has no tokenizer; data.tokenizer=NAME gives it one");
  return *tokenizer_;
}

std::vector<int32_t> ShardedModel::encode_chat(std::span<const ChatMessage> messages) const {
  std::vector<Message> turns;
  for (const auto& [role, content] : messages) turns.push_back({role, content});
  return tokenizer().encode_chat_prompt(turns);
}

std::vector<Batch> ShardedModel::batches_of(std::span<const Sequence> sequences) const {
  const Config& config = rank_.config;
  int64_t longest = 0;
  for (const Sequence& sequence : sequences) longest = std::max(longest, std::ssize(sequence.tokens));
  const int64_t micro = sequences_per_microbatch(config);
  const Axis replicas = rank_.grid.data();
  const BatchShare share{replicas.share_of(round_up(std::ssize(sequences), micro * replicas.size)), micro,
                         padded_length(config, longest)};
  const MaskOptions masks = mask_options(config);
  return make_microbatches(share, std::ssize(sequences), masks,
                           [&](int64_t place, Batch& batch) { append_sequence(batch, sequences[place], masks); });
}

std::vector<std::vector<float>> ShardedModel::score(std::span<const Sequence> sequences) {
  std::string arguments;
  for (const Sequence& sequence : sequences) {
    check_sequence(sequence, vocab_size(), seq_length());
    arguments += fmt::format("{} {}", sequence.tokens, sequence.labels);
  }
  std::vector<std::vector<float>> scores;
  meetings_.meet_for("score", arguments, [&] {
    std::vector<float> own;
    score_sequences(rank_, shard_, batches_of(sequences), [&](int64_t /*sequence*/, std::span<const float> log_probs) {
      own.insert(own.end(), log_probs.begin(), log_probs.end());
    });
    std::vector<float> all;  // the replicas in the order of their ranks have the sequences in order
    for (const std::vector<float>& part : all_gather_vectors(rank_.world, own))
      all.insert(all.end(), part.begin(), part.end());
    auto next = all.begin();
    for (const Sequence& sequence : sequences) {
      scores.emplace_back(next, next + std::ssize(sequence.tokens));
      next += std::ssize(sequence.tokens);
    }
  });
  return scores;
}

std::vector<int32_t> ShardedModel::generate(std::span<const int32_t> prompt, int64_t most_tokens,
                                            const Sampling& sampling) {
  if (prompt.empty()) refuse("the prompt is empty; to start a document, give it the EOS token");
  if (std::ranges::min(prompt) < 0) refuse("the prompt has the token {}, which is negative", std::ranges::min(prompt));
  if (most_tokens < 0) refuse("most_tokens must be 0 or more, not {}", most_tokens);
  check_prompt(rank_.config, prompt);
  check_sampling(sampling);
  std::vector<int32_t> ids;
  const std::string arguments = fmt::format("{} {} {} {} {} {}", fmt::join(prompt, ","), most_tokens,
                                            sampling.temperature, sampling.top_k, sampling.top_p, sampling.seed);
  meetings_.meet_for("generate", arguments, [&] {
    const std::optional<int32_t> stop = lockstep::generate(rank_, shard_, {prompt.begin(), prompt.end()}, most_tokens,
                                                           sampling, stops_, [&](int32_t id) { ids.push_back(id); });
    if (stop) ids.push_back(*stop);
  });
  return ids;
}

}  // namespace lockstep
