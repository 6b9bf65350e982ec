#include "monitoring/metrics_file.h"

#include <fstream>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostUnwrittenBytes = 64 * kMiB;

struct Cut {
  nlohmann::json line;  ///< the last whole one up to the step; null if there is none
  int64_t end = 0;      ///< the bytes up to there
  std::string rest;

  bool is_at(int64_t step) const { return line.is_object() && line["step"] == step; }
};

/// From the back, since the file may have millions of lines.
Cut cut_after(const fs::path& path, int64_t step) {
  if (!fs::exists(path)) return {};
  const MappedFile file(path);
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size());
  for (size_t end = text.rfind('\n') + 1; end > 0;) {
    const size_t begin = text.substr(0, end - 1).rfind('\n') + 1;
    nlohmann::json line = nlohmann::json::parse(text.substr(begin, end - begin), nullptr, false);
    if (line.is_object() && line["step"].is_number() && line["step"] <= step) {
      return {std::move(line), static_cast<int64_t>(end), std::string(text.substr(end))};
    }
    end = begin;
  }
  return {.rest = std::string(text)};
}

}  // namespace

MetricsFile::MetricsFile(const fs::path& path, int64_t step, const fs::path& discarded)
    : path_(path), resumed_step_(step), file_(path) {
  Cut cut = cut_after(path, step);
  if (cut.rest.empty()) return;
  if (cut.rest.ends_with('\n')) cut.rest.pop_back();
  make_folder(discarded.parent_path());
  LineFile(discarded).append(cut.rest);
  fs::resize_file(path, cut.end);
}

void MetricsFile::write(int64_t step, std::span<const Metric> metrics) {
  if (metrics.empty() || (step == resumed_step_ && amend(step, metrics))) return;
  std::vector<Metric> line = {{"step", step}};
  line.insert(line.end(), metrics.begin(), metrics.end());
  if (unwritten_.size() < kMostUnwrittenBytes) unwritten_ += to_json(line) + '\n';
  file_.append_record(unwritten_);
  unwritten_.clear();
}

/// False if the step has no line.
bool MetricsFile::amend(int64_t step, std::span<const Metric> metrics) {
  const Cut cut = cut_after(path_, step);
  if (!cut.is_at(step)) return false;
  // One write over the closing brace, so that the line is whole at every moment.
  std::fstream file(path_, std::ios::in | std::ios::out | std::ios::binary);
  file.seekp(cut.end - 2);
  file << ',' + to_json({metrics.begin(), metrics.end()}).substr(1) + '\n' << std::flush;
  if (!file) fail("cannot write {}: {}", path_.string(), last_system_error());
  return true;
}

bool MetricsFile::lacks(const fs::path& path, int64_t step, const std::string& name) {
  const Cut cut = cut_after(path, step);
  return cut.is_at(step) && !cut.line.contains(name);
}

}  // namespace lockstep
