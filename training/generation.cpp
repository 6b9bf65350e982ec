#include "training/generation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/error.h"

namespace lockstep {

int32_t draw_token(std::span<const float> logits, const Sampling& sampling, int64_t index) {
  if (sampling.temperature == 0) return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
  std::vector<int32_t> ids(logits.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::ranges::sort(ids, {}, [&](int32_t id) { return std::pair(-logits[id], id); });
  if (sampling.top_k > 0 && sampling.top_k < std::ssize(ids)) ids.resize(sampling.top_k);

  std::vector<double> totals;  // cumulative sums of the unnormalised probabilities, likeliest first
  totals.reserve(ids.size());
  double total = 0;
  for (const int32_t id : ids)
    totals.push_back(total += std::exp((logits[id] - logits[ids[0]]) / sampling.temperature));
  const double kept = *std::ranges::lower_bound(totals, sampling.top_p * total);
  const double uniform =
      (RandomKey{static_cast<uint64_t>(sampling.seed)}.fold("sampling").draw(index).v[0] + 0.5) * 0x1p-32;
  return ids[std::ranges::lower_bound(totals, uniform * kept) - totals.begin()];
}

std::vector<float> next_logits(RankContext& rank, ModelShard& model, const Batch& batch, KvCache& cache) {
  std::vector<float> own;  // the logits of this rank's vocabulary shard; only the last pipeline stage has any
  const auto at_head = [&](HeadInput input) {
    own = input.head.logits_at(std::move(input.x), input.microbatch.size() - 1);
    return Buffer();
  };
  model.run(ScheduleKind::forward_only, {&batch, 1}, {{.cache = &cache}, at_head});
  rank.backend.wait();  // no pipeline stage may go on while the next one still waits for its activations

  if (!rank.grid.replicas().is_first()) own.clear();
  std::vector<float> logits;  // the shards in rank order are the vocabulary in id order
  for (const std::vector<float>& part : all_gather_vectors(rank.world, own))
    logits.insert(logits.end(), part.begin(), part.end());
  return logits;
}

std::vector<float> Decoder::logits_after(std::span<const int32_t> text) {
  const int64_t length = std::ssize(text);
  const int64_t capacity = cache_.capacity();
  const bool continues = window_.size() > 0 && window_.size() < capacity;
  // LongRoPE turns every key by other angles from here on, so the cache is filled again.
  const RotarySpec rotary{.scaling = rank_.config.model.rotary_scaling};
  const bool keeps_cache = continues && rotary.is_long(window_.size()) == rotary.is_long(window_.size() + 1);
  if (!continues)
    window_.begin = std::max<int64_t>(length - (window_.size() == 0 ? capacity : ceil_div(capacity, 2)), 0);
  window_.end = length;

  // Training's masks apply here too, so the last token's position id and first visible token depend on the whole
  // window.
  Batch batch{.seq_length = window_.size()};
  append_sample(batch, text.subspan(window_.begin), std::vector(window_.size(), Batch::kNoTarget),
                mask_options(rank_.config));
  cache_.expect({keeps_cache ? window_.size() - 1 : 0, window_.size()}, batch.first_visible.back());
  if (keeps_cache) {
    batch = {.sequences = 1,
             .seq_length = 1,
             .tokens = {text.back()},
             .labels = {Batch::kNoTarget},
             .positions = {batch.positions.back()},
             .first_visible = {0}};
  }
  return next_logits(rank_, model_, batch, cache_);
}

std::vector<int32_t> encode_prompt(const Config& config, const Tokenizer& tokenizer, const std::string& prompt) {
  std::vector<int32_t> ids = tokenizer.encode_start(prompt);
  if (ids.empty())
    ids.push_back(config.data.eod_token >= 0 ? static_cast<int32_t>(config.data.eod_token) : tokenizer.eod_token());
  check_prompt(config, ids);
  return ids;
}

void check_prompt(const Config& config, std::span<const int32_t> ids) {
  if (const int32_t largest = std::ranges::max(ids); largest >= config.model.vocab_size) {
    refuse("the prompt has the token {}, outside the vocabulary of {}", largest, config.model.vocab_size);
  }
}

std::optional<int32_t> generate(RankContext& rank, ModelShard& model, std::vector<int32_t> text, int64_t count,
                                const Sampling& sampling, std::span<const int32_t> stops,
                                FunctionRef<void(int32_t)> emit) {
  Decoder decoder(rank, model, std::ssize(text) + std::min(count, rank.config.data.seq_length));
  for (int64_t index = 0; index < count; ++index) {
    const std::vector<float> logits = decoder.logits_after(text);
    if (!std::ranges::all_of(logits, [](float logit) { return std::isfinite(logit); })) {
      throw AgreedError("the model's logits are not finite: its training has diverged", 1);
    }
    text.push_back(draw_token(logits, sampling, index));
    if (text.back() == rank.config.data.eod_token || std::ranges::count(stops, text.back()) > 0) return text.back();
    emit(text.back());
  }
  return std::nullopt;
}

void check_sample_request(const Config& config, const Tokenizer* tokenizer) {
  if (config.sample.tokens == 0) return;
  if (tokenizer == nullptr) {
    config.reject("sample.tokens",
                  fmt::format("needs a tokenizer, and {} does not record one", config.data.train.front().path));
  }
  try {
    encode_prompt(config, *tokenizer, config.sample.prompt);
  } catch (const InputError& error) {
    config.reject("sample.prompt", std::string("cannot be used: ") + error.what());
  }
}

std::string greedy_sample(RankContext& rank, ModelShard& model, const Tokenizer& tokenizer) {
  const SampleConfig& sample = rank.config.sample;
  std::vector<int32_t> text = encode_prompt(rank.config, tokenizer, sample.prompt);
  generate(rank, model, text, sample.tokens, {}, tokenizer.stop_tokens(),
           [&](int32_t token) { text.push_back(token); });
  return tokenizer.decode(text);
}

}  // namespace lockstep
