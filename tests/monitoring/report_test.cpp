#include <cmath>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "monitoring/report/page.h"
#include "tests/support/files.h"

namespace lockstep::test {
namespace {

TEST(Series, KeepsEverySpikeOfAMillionStepsInBoundedRoom) {
  const std::map<int64_t, double> spikes = {{7, 50}, {333'333, -50}, {333'334, 60}, {700'001, NAN}, {700'002, 70}};
  const auto value_at = [&](int64_t step) { return spikes.contains(step) ? spikes.at(step) : std::sin(step); };
  Series series(100);
  for (int64_t step = 1; step <= 1'000'000; ++step) series.add(step, value_at(step));

  const std::vector<Series::Point> points = series.points();
  EXPECT_LE(points.size(), 2 * 100 + 3);
  EXPECT_EQ(points.front().step, 1);
  EXPECT_EQ(points.back().step, 1'000'000);
  EXPECT_TRUE(std::ranges::is_sorted(points, {}, &Series::Point::step));
  for (const auto& [step, value, mean] : points) {
    EXPECT_TRUE(value == value_at(step) || (std::isnan(value) && step == 700'001)) << step;
    EXPECT_LT(std::abs(mean), 0.05) << step;
  }
  for (const auto& [step, value] : spikes) EXPECT_EQ(std::ranges::count(points, step, &Series::Point::step), 1) << step;
  for (const int64_t step : {7, 333'334, 700'001})
    EXPECT_EQ(std::ranges::count(series.peaks(), step, &Series::Point::step), 1) << step;
}

TEST(Series, KeepsAllOfAShortOne) {
  Series series(4);
  for (const int64_t step : {1, 2, 1000, 1'000'000}) series.add(step, 1);
  EXPECT_FALSE(series.is_thinned());
  EXPECT_EQ(series.points().size(), 4);
}

TEST(History, ReadsALiveFileAndWeighsTimesByTheirSteps) {
  const TemporaryFolder folder;
  const History history =
      read_history(folder.write("m", R"({"step":1,"loss":3,"time/data_ms":8,"time/data_slowest_rank":2}
{"step":2,"alert":"a spike","note":"text","loss":null}
not JSON
{"step":1,"loss":9}
{"loss":9}
{"step":4,"loss":2.5,"time/data_ms":4,"time/data_slowest_rank":1}
{"step":5,"lo)"));
  EXPECT_EQ(history.last_step, 4);
  EXPECT_EQ(history.unreadable_lines, 3);
  EXPECT_EQ(history.series.at("loss").points().size(), 3);
  EXPECT_EQ(history.alerts.at(0).text, "a spike");
  EXPECT_EQ(history.timed_steps, 4);
  EXPECT_EQ(history.phases.at("data").milliseconds, 8 + 3 * 4);
  EXPECT_EQ(history.phases.at("data").slowest_steps, (std::map<int64_t, int64_t>{{1, 3}, {2, 1}}));
}

TEST(History, KeepsTheFirstAndTheLatestOfVeryManyAlerts) {
  const TemporaryFolder folder;
  std::string lines;
  for (int step = 1; step <= 3000; ++step) lines += fmt::format("{{\"step\":{},\"alert\":\"a\"}}\n", step);
  const History history = read_history(folder.write("m", lines));
  EXPECT_EQ(history.alert_count, 3000);
  EXPECT_EQ(history.alerts.size(), 1000);
  EXPECT_EQ(history.alerts.front().step, 1);
  EXPECT_EQ(history.alerts.back().step, 3000);
}

TEST(ReportPage, CarriesNamesAsDataThatCannotEndItsElement) {
  const std::string name = "</script><!--<b>{{script}}";
  const std::vector<ReportedRun> runs = {{.name = name, .status = "damaged", .config = "run:\n  dir: \"a: b\"\n"}};
  const std::string page = report_page(runs);
  const std::string opening = R"(type="application/json">)";
  const size_t begin = page.find(opening) + opening.size();
  const nlohmann::json data = nlohmann::json::parse(page.substr(begin, page.find('<', begin) - begin));
  EXPECT_EQ(data[0]["name"], name);
  EXPECT_EQ(data[0]["config"].dump(), R"([["run.dir","\"a: b\""]])");
}

}  // namespace
}  // namespace lockstep::test
