#pragma once

#include <filesystem>
#include <span>

#include "data/ingest/remarks.h"
#include "monitoring/log.h"

namespace lockstep {

/// Logs what reading text or JSONL files has remarked on, such as ignored fields, with one line for each kind of
/// remark. Both `prepare` and a run that reads such files use it.
void report_remarks(const RemarkCounts& remarks, Log& log);

/// Warns of the files of a folder that were not read, and of those that were although they are named as held out.
void report_doubtful_files(std::span<const std::filesystem::path> passed_over,
                           std::span<const std::filesystem::path> held_out, Log& log);

}  // namespace lockstep
