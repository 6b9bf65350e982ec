#include "monitoring/report/history.h"

#include <cmath>
#include <fstream>

#include "core/error.h"
#include "core/io/json.h"
#include "core/system/file.h"

namespace lockstep {
namespace {

constexpr int64_t kMostAlerts = 1000;
constexpr int64_t kLastStep = int64_t{1} << 53;  // the page's numbers are doubles

/// How many buckets a metric's Series may have. The curves that people zoom into get the most, and the families with
/// thousands of members the fewest.
int64_t buckets_for(std::string_view name) {
  if (name == "loss" || name == "grad_norm") return 8192;
  if (is_tensor_statistic(name)) return 256;
  const bool is_one_of_few =
      name.find('/') == std::string_view::npos || name.starts_with("time/") || name.starts_with("valid_loss/");
  return is_one_of_few ? 1024 : 128;
}

class Reader {
 public:
  /// Adds one line of metrics.jsonl. Returns false if it is not a valid line of metrics.
  bool add_line(const std::string& text) {
    JsonValue line;
    int64_t step = 0;
    try {
      line = parser_.parse_object(text);
      step = line["step"].integer({history.last_step, kLastStep + 1});
    } catch (const InputError&) {
      return false;
    }
    history.last_step = step;

    size_t place = 0;
    // A step skipped by `training.skip_iters` has nulls for missing values. Those must not be shown as non-finite
    // values.
    const JsonValue norm = line["param_norm"];
    const bool is_skipped = norm.is_present() && norm.is_null() && !line["alert"].is_present();
    line.for_each_member([&](const JsonValue& value) {
      const Column& where = column(value.key(), place++);
      if (!is_skipped || !value.is_null()) add(where, step, value);
    });
    if (std::exchange(has_times_, false)) history.timed_steps = step;
    return true;
  }

  History history;

 private:
  /// Where a metric's values go.
  struct Column {
    std::string name;
    Series* series = nullptr;
    History::PhaseTotal* phase = nullptr;  ///< set for a phase's time (with `series`) or slowest rank (without)
  };

  /// The column of the metric at index `place` of a line. Most lines repeat the previous line's order of names, which
  /// saves the look-up.
  const Column& column(std::string_view name, size_t place) {
    if (place >= previous_line_.size()) previous_line_.push_back(nullptr);
    const Column*& guess = previous_line_[place];
    if (guess != nullptr && guess->name == name) return *guess;
    auto found = columns_.find(name);
    if (found == columns_.end()) found = columns_.emplace(name, make_column(name)).first;
    return *(guess = &found->second);
  }

  Column make_column(std::string_view name) {
    Column column{std::string(name)};
    const auto phase_before = [&](std::string_view suffix) -> History::PhaseTotal* {
      constexpr std::string_view kPrefix = "time/";
      if (!name.starts_with(kPrefix) || !name.ends_with(suffix)) return nullptr;
      return &history.phases[std::string(name.substr(kPrefix.size(), name.size() - kPrefix.size() - suffix.size()))];
    };
    column.phase = phase_before("_slowest_rank");
    if (column.phase != nullptr || name == "step" || name == "alert" || name == "expert_load") return column;
    column.phase = phase_before("_ms");
    column.series = &history.series.emplace(name, buckets_for(name)).first->second;
    return column;
  }

  void add(const Column& column, int64_t step, const JsonValue& value) {
    if (column.name == "alert" && value.type() == JsonValue::Type::string) return add_alert(step, value.string());
    if (column.name == "expert_load" && value.type() == JsonValue::Type::string)
      history.expert_load = {step, std::string(value.string())};
    if (!value.is_null() && value.type() != JsonValue::Type::number) return;
    const double number = value.number_or(NAN);
    if (column.series != nullptr) column.series->add(step, number);
    if (column.phase == nullptr || std::isnan(number)) return;
    has_times_ = true;
    const int64_t steps = step - history.timed_steps;  // a line's times are means over these steps
    if (column.series != nullptr) {
      column.phase->milliseconds += number * static_cast<double>(steps);
    } else {
      column.phase->slowest_steps[std::llround(number)] += steps;
    }
  }

  void add_alert(int64_t step, std::string_view text) {
    if (++history.alert_count > kMostAlerts) history.alerts.erase(history.alerts.begin() + kMostAlerts / 2);
    history.alerts.push_back({step, std::string(text)});
  }

  JsonParser parser_;
  std::map<std::string, Column, std::less<>> columns_;
  std::vector<const Column*> previous_line_;
  bool has_times_ = false;
};

}  // namespace

History read_history(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);  // not mapped, since a resume may shorten it meanwhile
  if (!file) refuse("cannot read {}: {}", path.string(), last_system_error());
  Reader reader;
  for (std::string line; std::getline(file, line);) {
    if (!reader.add_line(line) && !file.eof()) ++reader.history.unreadable_lines;
  }
  if (file.bad()) refuse("cannot read {}: {}", path.string(), last_system_error());
  return std::move(reader.history);
}

}  // namespace lockstep
