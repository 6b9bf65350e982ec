#include "training/data/batch_text.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/io/json.h"
#include "core/text.h"

namespace lockstep {
namespace {

std::string text_of(std::span<const int32_t> ids, const Tokenizer* tokenizer) {
  std::string text;
  for (const int32_t id : ids) {
    const std::string spelling = tokenizer != nullptr ? tokenizer->spelling(id) : "";
    text += spelling.empty() ? fmt::format("<{}>", id) : spelling;
  }
  return text;
}

/// The tokens of a segment and its last label as text, with the loss targets in brackets.
std::string marked_text(const Batch& batch, Range segment, const Tokenizer* tokenizer) {
  std::vector<int32_t> ids(batch.tokens.begin() + segment.begin, batch.tokens.begin() + segment.end);
  const int32_t last_label = batch.labels[segment.end - 1];
  if (last_label != Batch::kNoTarget) ids.push_back(last_label);
  const auto is_target = [&](size_t i) { return i > 0 && batch.labels[segment.begin + i - 1] != Batch::kNoTarget; };
  std::string text;
  for (size_t first = 0, end = 1; first < ids.size(); first = end++) {
    while (end < ids.size() && is_target(end) == is_target(first)) ++end;
    const std::span run = std::span(ids).subspan(first, end - first);
    const bool is_padding = run.size() > 2 && std::ranges::count(run, run[0]) == std::ssize(run) && !is_target(first);
    const std::string piece =
        is_padding ? fmt::format("{} × {}", text_of(run.first(1), tokenizer), run.size()) : text_of(run, tokenizer);
    text += is_target(first) ? fmt::format("⟦{}⟧", piece) : piece;
  }
  for (size_t at = 0; (at = text.find('\n', at)) != std::string::npos; at += 5) text.insert(at + 1, "    ");
  return text;
}

/// Prints a sample segment by segment. A segment ends where the position ids or the attention mask are reset.
std::string sample_text(const Batch& sample, const Tokenizer* tokenizer) {
  std::string text;
  for (int64_t first = 0, end = 1; first < sample.size(); first = end++) {
    while (end < sample.size() && sample.positions[end] > 0 && sample.first_visible[end] != end) ++end;
    const int32_t from = sample.first_visible[first];
    const int32_t last_from = sample.first_visible[end - 1];
    text += fmt::format("  tokens {}-{}, positions {}-{}, attending from token {}{}:\n    {}\n", first, end - 1,
                        sample.positions[first], sample.positions[end - 1], from,
                        last_from != from ? fmt::format(" (the last from {})", last_from) : "",
                        marked_text(sample, {first, end}, tokenizer));
  }
  return text;
}

}  // namespace

std::string describe_batch(RunData& data, const Config& config, int64_t step, bool as_json) {
  const BatchShape shape = data.shape_of(step);
  const int64_t count = sequences_per_sample(config);
  const std::vector<Batch> batches = data.training_batches({{0, shape.samples}, 1, shape.seq_length, count}, step);
  const auto origins = data.samples_of(step);
  const Tokenizer* tokenizer = data.tokenizer().get();

  nlohmann::ordered_json json = {{"step", step}};
  std::string text = fmt::format("step {}: {} of {}. The loss is on predicting what is ⟦in brackets⟧.\n", step,
                                 count_of(shape.samples, config.is_dpo() ? "pair" : "sample"),
                                 (config.is_dpo() ? "at most " : "") + count_of(shape.seq_length, "token"));
  for (int64_t sequence = 0; sequence < std::ssize(batches) * count; ++sequence) {
    const int64_t place = sequence / count;
    const int64_t own = sequence % count;
    const Batch& batch = batches[place];
    Batch sample = part_of_batch(batch, {own, own + 1}, config.is_dpo() ? batch.length_of(own) : batch.seq_length);
    sample.first_visible = first_visible_in_window(sample, config.model.sliding_window);
    const char* side = own == 0 ? "chosen" : "rejected";
    const auto& [dataset, number] = origins[place];
    if (!as_json) {
      text += fmt::format("\n{}: sample {} of {}, {}{}\n{}", place, number, dataset,
                          config.is_dpo() ? fmt::format("{}, ", side) : "", count_of(count_targets(sample), "target"),
                          sample_text(sample, tokenizer));
      continue;
    }
    json["samples"].push_back({{"dataset", dataset},
                               {"sample", number},
                               {"text", text_of(sample.tokens, tokenizer)},
                               {"tokens", sample.tokens},
                               {"labels", sample.labels},
                               {"positions", sample.positions},
                               {"first_visible", sample.first_visible}});
    if (config.is_dpo()) json["samples"].back()["side"] = side;
  }
  return as_json ? dump_json(json) + "\n" : printable(text);
}

}  // namespace lockstep
