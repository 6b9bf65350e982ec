#pragma once

#include <memory>
#include <vector>

#include "monitoring/log.h"
#include "monitoring/sink.h"

namespace lockstep {

using SinkList = std::vector<std::shared_ptr<MetricSink>>;

/// One rank's sinks, called in the order added. Nothing here throws, and nothing is collective.
class Sinks {
 public:
  explicit Sinks(Log& log) : log_(log) {}

  /// Also begins it, after `step`.
  void add(std::shared_ptr<MetricSink> sink, int64_t step);
  void write(int64_t step, std::span<const Metric> metrics);
  void sync();

 private:
  struct Entry {
    std::shared_ptr<MetricSink> sink;
    bool has_failed = false;
  };

  void attempt(Entry& entry, FunctionRef<void()> call);

  Log& log_;
  std::vector<Entry> entries_;
};

}  // namespace lockstep
