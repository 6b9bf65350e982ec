// The data loader's state: which samples a run has consumed. Sample n of a source is a function of n and the segment's
// settings, so a position in the data is only a count.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "core/integer.h"

namespace lockstep {

/// A range of a dataset's tokens, with the hashes that identify the dataset on a resume.
struct DatasetId {
  std::string name;  ///< as the config had it; a dataset may move
  std::string fingerprint;
  Range tokens;
  /// Empty if the fingerprint covers every token, or if the checkpoint stores no checksum.
  std::string checksum = {};
  int reading = 1;        ///< the version of the reading rules (DocumentFormat::reading); 1 if a checkpoint omits it
  int64_t held_out = 0;   ///< the examples that `data.split` draws for validation; 0 if it cuts `tokens` instead
  int64_t truncated = 0;  ///< the examples that `data.overlong` cuts short

  bool has_the_contents_of(const DatasetId& other) const {
    return fingerprint == other.fingerprint &&
           (checksum.empty() || other.checksum.empty() || checksum == other.checksum);
  }
  bool has_the_tokens_of(const DatasetId& other) const {
    return has_the_contents_of(other) && tokens == other.tokens && held_out == other.held_out &&
           (truncated > 0) == (other.truncated > 0);
  }
};

struct DataSource {
  DatasetId dataset;
  double weight = 1;
  int64_t first_sample = 0;  ///< how many samples this source gave before the segment
};

struct SampleId {
  size_t source = 0;
  int64_t number = 0;
};

/// A range of steps, from `first_step` up to the next segment's, whose batches are all drawn with the same settings.
struct DataSegment {
  int64_t first_step = 1;
  int64_t global_batch_size = 0;
  int64_t seq_length = 0;
  int64_t seed = 0;
  std::vector<DataSource> sources;
  int64_t blended = 0;  ///< how many samples earlier segments drew from this same blend

  /// How many samples this segment consumes before `step`.
  int64_t samples_before(int64_t step) const { return (step - first_step) * global_batch_size; }
  /// For each source, how many samples it has given before `step`, over the whole run.
  std::vector<int64_t> positions_at(int64_t step) const;
  /// The samples of the step's global batch, in order.
  std::vector<SampleId> samples_of(int64_t step) const;
};

struct DataHistory {
  std::vector<DataSegment> segments;  ///< empty before a run begins
  std::vector<DatasetId> validation;

  const DataSegment& segment_of(int64_t step) const {
    return *std::prev(std::ranges::upper_bound(segments, step, {}, &DataSegment::first_step));
  }
  /// How many samples the whole run consumes before `step`.
  int64_t samples_before(int64_t step) const;
  bool has_drawn_from(const DatasetId& dataset) const {
    const auto is_it = [&](const DataSource& source) { return source.dataset.has_the_contents_of(dataset); };
    return std::ranges::any_of(segments,
                               [&](const DataSegment& segment) { return std::ranges::any_of(segment.sources, is_it); });
  }
  /// A copy of the history without the segments that begin after `step`.
  DataHistory up_to(int64_t step) const {
    DataHistory past = *this;
    std::erase_if(past.segments, [step](const DataSegment& segment) { return segment.first_step > step; });
    return past;
  }
};

}  // namespace lockstep
