#include "data/history.h"

#include "data/blend.h"

namespace lockstep {
namespace {

Blend blend_of(const std::vector<DataSource>& sources) {
  std::vector<double> weights(sources.size());
  std::ranges::transform(sources, weights.begin(), &DataSource::weight);
  return Blend(weights);
}

}  // namespace

std::vector<int64_t> DataSegment::positions_at(int64_t step) const {
  const Blend blend = blend_of(sources);
  const std::vector<int64_t> before = blend.counts(blended);
  std::vector<int64_t> positions = blend.counts(blended + samples_before(step));
  for (size_t i = 0; i < sources.size(); ++i) positions[i] += sources[i].first_sample - before[i];
  return positions;
}

std::vector<SampleId> DataSegment::samples_of(int64_t step) const {
  const Blend blend = blend_of(sources);
  std::vector<int64_t> counts = blend.counts(blended + samples_before(step));
  std::vector<int64_t> positions = positions_at(step);
  std::vector<SampleId> samples(global_batch_size);
  for (SampleId& sample : samples) {
    sample.source = blend.next(counts);
    sample.number = positions[sample.source]++;
    ++counts[sample.source];
  }
  return samples;
}

int64_t DataHistory::samples_before(int64_t step) const {
  int64_t samples = 0;
  for (size_t i = 0; i < segments.size() && segments[i].first_step < step; ++i)
    samples += segments[i].samples_before(i + 1 < segments.size() ? std::min(segments[i + 1].first_step, step) : step);
  return samples;
}

}  // namespace lockstep
