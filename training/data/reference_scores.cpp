#include "training/data/reference_scores.h"

#include <fmt/format.h>

#include <sstream>

#include "core/io/checksum.h"

namespace lockstep {
namespace {

std::string contents_of(const DrawnSample& pair) { return pair.set->id.fingerprint + pair.set->id.checksum; }
int64_t identity_of(const DrawnSample& pair) { return pair.set->samples->identity_of(pair.number); }

}  // namespace

const ReferenceScores::Scores* ReferenceScores::find(const DrawnSample& pair) const {
  const auto dataset = by_dataset_.find(contents_of(pair));
  if (dataset == by_dataset_.end()) return nullptr;
  const auto scores = dataset->second.find(identity_of(pair));
  return scores == dataset->second.end() ? nullptr : &scores->second;
}

std::string ReferenceScores::add(const DrawnSample& pair, const Scores& scores) {
  by_dataset_[contents_of(pair)][identity_of(pair)] = scores;
  std::string fields =
      fmt::format("{} {} {} {}", contents_of(pair), identity_of(pair), scores.sides[0], scores.sides[1]);
  if (scores.checksum != 0) fields += fmt::format(" {}", scores.checksum);
  return fmt::format("{} {}\n", fields, Checksum::of(fields));
}

void ReferenceScores::add_lines(std::string_view text) {
  std::istringstream lines{std::string(text)};
  for (std::string line; std::getline(lines, line);) {
    const size_t end = line.rfind(' ');
    if (end == std::string::npos || Checksum::of(line.substr(0, end)) != line.substr(end + 1)) continue;
    std::istringstream fields(line.substr(0, end));
    fields.imbue(std::locale::classic());
    std::string dataset;
    int64_t identity = 0;
    Scores scores;
    if (!(fields >> dataset >> identity >> scores.sides[0] >> scores.sides[1])) continue;
    fields >> scores.checksum;
    by_dataset_[dataset].emplace(identity, scores);
  }
}

}  // namespace lockstep
