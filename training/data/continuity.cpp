#include "training/data/continuity.h"

#include <algorithm>
#include <optional>

#include "core/error.h"
#include "core/text.h"

namespace lockstep {
namespace {

struct Change {
  std::string_view key;
  std::string problem;
};

const DataSource* source_in(const DataSegment& segment, const DatasetId& dataset) {
  const auto source = std::ranges::find_if(
      segment.sources, [&](const DataSource& other) { return other.dataset.has_the_tokens_of(dataset); });
  return source == segment.sources.end() ? nullptr : &*source;
}

/// The next sample of `dataset`, if the run has drawn from it before with the sequence length and seed of `next`.
std::optional<int64_t> position_in(const DataHistory& history, const DataSegment& next, const DatasetId& dataset) {
  int64_t end = next.first_step;
  for (auto segment = history.segments.rbegin(); segment != history.segments.rend(); end = segment++->first_step) {
    const DataSource* source = source_in(*segment, dataset);
    if (source != nullptr && segment->seq_length == next.seq_length && segment->seed == next.seed)
      return segment->positions_at(end)[source - segment->sources.data()];
  }
  return std::nullopt;
}

Change replacement(const DatasetId& old, const DatasetId& found, std::string_view verb) {
  if (found.has_the_contents_of(old) && found.truncated != old.truncated && found.tokens == old.tokens &&
      found.held_out == old.held_out)
    return {"data.overlong", fmt::format("truncates {}, and the checkpoint's truncated {}",
                                         count_of(found.truncated, "example"), with_commas(old.truncated))};
  if (found.has_the_contents_of(old) && found.held_out != old.held_out)
    return {"data.split", fmt::format("draws {} for validation, and the checkpoint's drew {}",
                                      count_of(found.held_out, "example"), with_commas(old.held_out))};
  if (found.has_the_contents_of(old)) {
    return {"data.split", fmt::format("leaves {} for training, and the checkpoint had {}",
                                      count_of(found.tokens.size(), "token"), with_commas(old.tokens.size()))};
  }
  return {"data.train", found.name == old.name
                            ? fmt::format("{} {}, whose tokens have changed since the checkpoint", verb, found.name)
                            : fmt::format("{} {}, whose tokens differ from those of the checkpoint's {}", verb,
                                          found.name, old.name)};
}

/// The change, if any, that gives the run different samples. Adding a dataset or dropping one is plainly meant and does
/// not count, but one in place of another may be an accident.
std::optional<Change> change_of_samples(const DataSegment& before, const DataSegment& now) {
  const auto first_not_in = [](const DataSegment& from, const DataSegment& other) {
    return std::ranges::find_if(from.sources,
                                [&](const DataSource& source) { return source_in(other, source.dataset) == nullptr; });
  };
  const auto gone = first_not_in(before, now);
  const auto come = first_not_in(now, before);
  if (gone != before.sources.end() && come != now.sources.end())
    return replacement(gone->dataset, come->dataset, now.sources.size() > 1 ? "has" : "is");
  if (now.seq_length != before.seq_length) {
    return Change{"data.seq_length", fmt::format("is {}, and the checkpoint's {} cut the data into other samples",
                                                 now.seq_length, before.seq_length)};
  }
  if (now.seed != before.seed) {
    return Change{"run.seed",
                  fmt::format("is {}, and the checkpoint's {} put the data in another order", now.seed, before.seed)};
  }
  return std::nullopt;
}

void require_consent(const Config& config, const Change& change, std::string_view outcome, Log& log) {
  if (!config.checkpoint.accept_new_data) {
    config.reject(change.key,
                  fmt::format("{}.\nPut it back, or set checkpoint.accept_new_data=true: {}", change.problem, outcome));
  }
  log.warn_once(fmt::format("{} {}; {}", change.key, change.problem, outcome));
}

void change_batch_size(DataHistory& history, int64_t step, int64_t size) {
  DataSegment next = history.segments.back();
  const std::vector<int64_t> positions = next.positions_at(step);
  for (size_t i = 0; i < positions.size(); ++i) next.sources[i].first_sample = positions[i];
  next.blended += next.samples_before(step);
  next.first_step = step;
  next.global_batch_size = size;
  history.segments.push_back(next);
}

bool is_the_same_blend(const DataSegment& before, const DataSegment& now) {
  return std::ranges::equal(before.sources, now.sources, [](const DataSource& a, const DataSource& b) {
    return a.dataset.has_the_tokens_of(b.dataset) && a.weight == b.weight;
  });
}

/// Older checkpoints identify a dataset only by its sampled fingerprint. This adds the full checksum to their history.
void complete_ids(DataHistory& history, const std::vector<DataSource>& found) {
  for (DataSegment& segment : history.segments) {
    for (DataSource& source : segment.sources) {
      const DatasetId* match = nullptr;
      for (const DataSource& now : found) {
        if (now.dataset.has_the_contents_of(source.dataset) &&
            (match == nullptr || now.dataset.name == source.dataset.name))
          match = &now.dataset;
      }
      if (match == nullptr) continue;
      source.dataset.checksum = match->checksum;
      source.dataset.reading = match->reading;
    }
  }
}

}  // namespace

void continue_history(DataHistory& history, const Config& config, const DataFound& found, Log& log) {
  complete_ids(history, found.train);
  const Ramp& ramp = config.training.batch_ramp;
  const int64_t full_size = config.training.global_batch_size;
  int64_t samples = history.samples_before(found.step + 1);
  DataSegment next{found.step + 1, ramp.at(samples, full_size), config.data.seq_length, config.run.seed, found.train};
  const std::optional<Change> change =
      history.segments.empty() ? std::nullopt : change_of_samples(history.segments.back(), next);
  if (change) require_consent(config, *change, "training goes on from the new data's first sample", log);
  if (history.segments.empty() || change || !is_the_same_blend(history.segments.back(), next)) {
    for (DataSource& source : next.sources)
      source.first_sample = position_in(history, next, source.dataset).value_or(0);
    history.segments.push_back(next);
  } else {
    DataSegment& last = history.segments.back();
    for (size_t i = 0; i < next.sources.size(); ++i) last.sources[i].dataset.name = next.sources[i].dataset.name;
    if (last.global_batch_size != next.global_batch_size)
      change_batch_size(history, next.first_step, next.global_batch_size);
  }
  for (int64_t step = next.first_step, size = next.global_batch_size; size < full_size;) {
    const int64_t steps = ceil_div(ramp.next_rise(samples, full_size) - samples, size);
    samples += steps * size;
    change_batch_size(history, step += steps, size = ramp.at(samples, full_size));
  }

  // Validation data under a new name is no accident and does not affect training, so only changed tokens under the same
  // name need consent.
  for (const DatasetId& now : found.validation) {
    const auto old = std::ranges::find(history.validation, now.name, &DatasetId::name);
    if (old == history.validation.end() || old->has_the_contents_of(now)) continue;
    require_consent(config,
                    {"data.valid", fmt::format("is {}, whose tokens have changed since the checkpoint", now.name)},
                    "later validation losses do not compare with earlier ones", log);
  }
  history.validation = found.validation;
}

}  // namespace lockstep
