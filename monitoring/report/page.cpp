#include "monitoring/report/page.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <sstream>

#include "core/error.h"
#include "monitoring/report/assets.h"

namespace lockstep {
namespace {

using nlohmann::json;

/// Rounds to 7 significant digits, which is all that fp32 has and halves the length of a double's text. Integers stay
/// exact.
json shortened(double value) {
  if (!std::isfinite(value)) return nullptr;
  if (std::trunc(value) == value && std::abs(value) < 0x1p53) return static_cast<int64_t>(value);
  return std::strtod(fmt::format("{:.7g}", value).c_str(), nullptr);
}

json series_data(const std::string& name, const Series& series) {
  const bool is_peaks = is_tensor_statistic(name);
  json steps = json::array();
  json values = json::array();
  json means = json::array();
  for (const Series::Point& point : is_peaks ? series.peaks() : series.points()) {
    steps.push_back(point.step);
    values.push_back(shortened(point.value));
    if (series.is_thinned() && !is_peaks) means.push_back(shortened(point.mean));
  }
  json data = {{"name", name}, {"steps", std::move(steps)}, {"values", std::move(values)}};
  if (!means.empty()) data["means"] = std::move(means);
  return data;
}

json phases_data(const History& history) {
  json phases = json::array();
  for (const auto& [name, total] : history.phases) {
    const double mean = total.milliseconds / static_cast<double>(history.timed_steps);
    json& phase = phases.emplace_back(json{{"name", name}, {"ms", shortened(mean)}});
    const auto most = std::ranges::max_element(total.slowest_steps, {}, [](const auto& rank) { return rank.second; });
    if (most != total.slowest_steps.end()) phase["rank"] = most->first;
  }
  return phases;
}

/// The config as [key, value] pairs. A resolved config has a line for each section, and an indented one for each key.
json config_data(const std::string& yaml) {
  json keys = json::array();
  std::istringstream lines(yaml);
  std::string section;
  for (std::string line; std::getline(lines, line);) {
    const size_t indent = line.find_first_not_of(' ');
    const size_t colon = line.find(':');
    if (colon == std::string::npos) continue;
    const std::string key = line.substr(indent, colon - indent);
    if (indent == 0) section = key;
    if (colon + 2 >= line.size()) continue;
    keys.push_back(json::array({indent == 0 ? key : fmt::format("{}.{}", section, key), line.substr(colon + 2)}));
  }
  return keys;
}

json run_data(const ReportedRun& run) {
  const History& history = run.history;
  const json status = json::parse(run.status, nullptr, false);
  json data = {{"name", run.name},
               {"status", status.is_object() ? status : json::object()},
               {"config", config_data(run.config)},
               {"lastStep", history.last_step},
               {"unreadableLines", history.unreadable_lines},
               {"phases", phases_data(history)},
               {"expertLoad", {{"step", history.expert_load.step}, {"text", history.expert_load.text}}},
               {"alertCount", history.alert_count},
               {"alerts", json::array()},
               {"series", json::array()}};
  for (const auto& [step, text] : history.alerts) data["alerts"].push_back({{"step", step}, {"text", text}});
  for (const auto& [name, series] : history.series) data["series"].push_back(series_data(name, series));
  return data;
}

/// Serializes JSON for embedding in a <script> element. Only a `<` can end or upset that element, and JSON has it only
/// in strings, where it can be escaped.
std::string json_for_script_tag(const json& data) {
  std::string text;
  for (const char letter : data.dump(-1, ' ', false, json::error_handler_t::replace)) {
    letter == '<' ? text += "\\u003c" : text += letter;
  }
  return text;
}

}  // namespace

std::string report_page(std::span<const ReportedRun> runs) {
  json data = json::array();
  for (const ReportedRun& run : runs) data.push_back(run_data(run));

  std::string page;
  std::string_view rest = assets::html();
  const auto fill = [&](std::string_view mark, std::string_view text) {
    const size_t at = rest.find(mark);
    require(at != std::string_view::npos, "the report's HTML lacks {}", mark);
    page.append(rest.substr(0, at)).append(text);
    rest.remove_prefix(at + mark.size());
  };
  fill("{{style}}", assets::style());
  fill("{{data}}", json_for_script_tag(data));
  fill("{{script}}", assets::script());
  return page.append(rest);
}

}  // namespace lockstep
