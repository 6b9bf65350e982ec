#include "training/data/earlier_readings.h"

#include <algorithm>

#include "core/error.h"
#include "data/dataset/open_corpus.h"

namespace lockstep {
namespace {

std::vector<std::string> fingerprints_under(int reading, const DataHistory& history) {
  std::vector<DatasetId> in_use = history.validation;
  if (!history.segments.empty()) {
    for (const DataSource& source : history.segments.back().sources) in_use.push_back(source.dataset);
  }
  std::vector<std::string> fingerprints;
  for (const DatasetId& dataset : in_use) {
    if (dataset.reading == reading) fingerprints.push_back(dataset.fingerprint);
  }
  return fingerprints;
}

}  // namespace

CorpusAsRead open_as_the_run_did(const std::string& path, const DocumentFormat& format,
                                 const std::shared_ptr<const Tokenizer>& tokenizer, const DataHistory& history,
                                 Log& log) {
  const auto open_unless_refused = [&](int reading) -> std::shared_ptr<const Corpus> {
    DocumentFormat rules = format;
    rules.reading = reading;
    try {
      return open_corpus(path, rules, tokenizer);
    } catch (const InputError&) {
      return nullptr;
    }
  };
  for (int reading = kFirstReading; reading < kCurrentReading; ++reading) {
    const std::vector<std::string> known = fingerprints_under(reading, history);
    const std::shared_ptr<const Corpus> earlier = known.empty() ? nullptr : open_unless_refused(reading);
    if (!earlier || std::ranges::find(known, fingerprint(*earlier)) == known.end()) continue;
    const std::shared_ptr<const Corpus> current = open_unless_refused(kCurrentReading);
    if (current && current->checksum([] {}) == earlier->checksum([] {})) return {current};
    log.warn_once(
        fmt::format("this run keeps reading {} as the earlier version of Lockstep that began it did.\n"
                    "That version {}.\n"
                    "With checkpoint.accept_new_data=true the run goes on from the first sample of the corrected data",
                    path,
                    reading == kFirstReading
                        ? "missed blank lines, marks against learning, a record's 'system', or JSONL under another name"
                        : "skipped tool calls and other shapes of record, or learnt what the generation prompt gives"));
    return {earlier, reading};
  }
  return {open_corpus(path, format, tokenizer)};
}

}  // namespace lockstep
