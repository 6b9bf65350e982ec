#pragma once

#include <span>

#include "monitoring/report/history.h"

namespace lockstep {

struct ReportedRun {
  std::string name;
  History history;
  std::string status;  ///< the text of status.json; empty if there is none
  std::string config;  ///< that of resolved_config.yaml, likewise
};

/// One HTML page that needs nothing else. The runs enter it only as data, so no name can become markup.
std::string report_page(std::span<const ReportedRun> runs);

}  // namespace lockstep
