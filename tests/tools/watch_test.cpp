// The sinks, the timers, traces and the report, as a user meets them.
#include <set>

#include "core/error.h"
#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

using nlohmann::json;
using Names = std::set<std::string>;

Names timed_phases(const json& line) {
  Names phases;
  for (const auto& [name, value] : line.items()) {
    if (name.starts_with("time/") && name.ends_with("_ms") && value > 0) phases.insert(name.substr(5, name.size() - 8));
  }
  return phases;
}

/// Spans in whole nanoseconds, by rank and the track's name.
using Tracks = std::map<std::pair<int, std::string>, std::vector<std::tuple<int64_t, int64_t, std::string>>>;

Tracks tracks_of(const std::string& path) {
  const json trace = json::parse(read_bytes(path));
  std::map<std::pair<int, int>, std::string> names;
  Tracks tracks;
  for (const json& event : trace["traceEvents"]) {
    const std::pair<int, int> track(event["pid"], event["tid"]);
    if (event["name"] == "thread_name") names[track] = event["args"]["name"];
    if (event["ph"] != "X") continue;
    const int64_t begin = std::llround(event["ts"].get<double>() * 1e3);
    tracks[{track.first, names.at(track)}].emplace_back(begin, begin + std::llround(event["dur"].get<double>() * 1e3),
                                                        event["name"]);
  }
  return tracks;
}

/// What viewers ask of a track: two spans are apart, or one is inside the other.
void expect_nesting(const Tracks& tracks) {
  for (const auto& [track, spans] : tracks) {
    for (const auto& [begin, end, name] : spans) {
      EXPECT_TRUE(begin >= 0 && end >= begin) << name;
      for (const auto& [other_begin, other_end, other] : spans)
        EXPECT_FALSE(begin < other_begin && other_begin < end && end < other_end) << name << " and " << other;
    }
  }
}

TEST_F(ProgramTest, EveryKindOfWorkIsTimedAndTracedAndNoBitChanges) {
  const std::string train =
      "mpirun -np 8 " + kTrain +
      "parallel.tensor=2 parallel.context=2 parallel.pipeline=2 parallel.zero_stage=3 "
      "training.micro_batch_size=2 data.split=9,1 training.eval_iters=1 monitoring.log_interval=2 ";
  succeed(train + "monitoring.tensorboard=false run.dir=plain");
  EXPECT_TRUE(contains(succeed(train + "monitoring.trace_steps=2-3").out, "ms a step in this job: "));
  EXPECT_EQ(tensors("run"), tensors("plain"));
  EXPECT_EQ(exact_metrics(), exact_metrics("plain"));

  EXPECT_EQ(timed_phases(metrics().back()),
            (Names{"data", "forward", "backward", "tensor_comm", "context_comm", "pipeline_comm", "gradient_sums",
                   "weight_gathers", "agreement", "optimizer", "evaluation", "checkpoint", "other"}));
  EXPECT_TRUE(contains(read_bytes(folder.path("run/train.log")), "step 4/4 | ms a step: "));

  const Tracks tracks = tracks_of(folder.path("run/traces/steps-2-3.json"));
  expect_nesting(tracks);
  const auto spans_of = [&](int rank, const std::string& name) {
    auto spans = tracks.at({rank, "compute"});
    std::erase_if(spans, [&](const auto& span) { return std::get<2>(span) != name; });
    return spans;
  };
  for (int rank = 0; rank < 8; ++rank) {
    for (const char* track : {"tensor", "context", "replicas", "pipeline"})
      EXPECT_TRUE(tracks.contains({rank, track})) << rank << track;
    EXPECT_EQ(spans_of(rank, "step").size(), 2);
    EXPECT_EQ(spans_of(rank, "forward").size(), 4);
  }
  // On one clock, the last stage cannot begin a microbatch before the first has ended it.
  for (int i = 0; i < 4; ++i)
    EXPECT_LT(std::get<1>(spans_of(0, "forward").at(i)), std::get<0>(spans_of(4, "forward").at(i)));
}

TEST_F(ProgramTest, ASlowDiskShowsInTheCheckpointsTime) {
  succeed("FAULT=sleep=1 FAULT_RANK=0 FAULT_CALL=fsync FAULT_PATH=metrics.jsonl FAULT_NUMBER=1 faulty mpirun -np 2 " +
          kTrain + "checkpoint.save_interval=2 checkpoint.async_save=false monitoring.log_interval=2");
  EXPECT_GE(metrics().back()["time/checkpoint_ms"], 1000 / 2);
}

TEST_F(ProgramTest, ATraceSurvivesAStopAndItsFailureStopsNothing) {
  const std::string train = kTrain + "monitoring.trace_steps=1,3-5,9 training.train_iters=6 run.exit_interval=4 ";
  EXPECT_TRUE(contains(succeed(train).err, "names step 9, but the run ends at step 6"));
  succeed(train);
  EXPECT_EQ(succeed("ls run/traces").out, "steps-1-1.json\nsteps-3-4.json\nsteps-5-5.json\n");

  const Outcome outcome = succeed("mkdir b && touch b/traces b/tensorboard && mpirun -np 2 " + train + "run.dir=b");
  EXPECT_TRUE(contains(outcome.err, "Training goes on without this trace"));
  EXPECT_TRUE(contains(outcome.err, "warning: rank 0: cannot make the folder b/tensorboard"));
  EXPECT_EQ(metrics("b").size(), 4);
}

TEST_F(ProgramTest, ANewRunSetsTheOldEventsAndTracesAside) {
  succeed(kTrain + "monitoring.trace_steps=2 && rm -r run/checkpoints && ls run/tensorboard > old && " + kTrain);
  succeed("ls run/previous/1/tensorboard | cmp - old && test -d run/previous/1/traces && test ! -e run/traces");
  EXPECT_EQ(succeed("ls run/tensorboard | wc -l").out, "1\n");
}

TEST_F(ProgramTest, MemoryReportsJoinTheMetrics) {
  succeed("mpirun -np 4 " + kTrain +
          "parallel.pipeline=2 training.train_iters=6 monitoring.log_interval=2 monitoring.memory_interval=5 "
          "model.vocab_size=384 model.hidden_size=128");  // without padding, which has no moments
  std::string lines;
  for (const json& line : metrics()) {
    lines += fmt::format("{}{}{} ", line["step"].get<int>(), line.contains("loss") ? "L" : "",
                         line.contains("memory/rank_2/optimizer_state_mb") ? "M" : "");
  }
  EXPECT_EQ(lines, "2LM 4L 5M 6L ");
  const json line = metrics().front();
  EXPECT_GT(line["memory/rank_0/weights_mb"], 0);
  EXPECT_GE(line["memory/rank_0/optimizer_state_mb"], 2 * line["memory/rank_0/weights_mb"].get<double>());
  EXPECT_FALSE(line.contains("memory/rank_1/weights_mb"));  // a replica of rank 0
}

TEST_F(ProgramTest, AReportTakesRunsAndRefusesAnythingElse) {
  succeed(kTrain + "&& echo damage >> run/metrics.jsonl");
  EXPECT_TRUE(contains(succeed("lockstep report run run/ --output pages/a.html").err, "left out 1 line of run/"));
  EXPECT_TRUE(contains(read_bytes(folder.path("pages/a.html")), R"(["optimizer.lr","0.01"])"));
  expect_refusal("lockstep report run nowhere --output a.html", "there is no folder nowhere");
  expect_refusal("lockstep report pages --output a.html", "pages has no metrics.jsonl");
  expect_refusal("lockstep report run --output run/metrics.jsonl", "must name a file that ends in .html");
  expect_refusal("lockstep report run --output a.yaml/a.html", "cannot make the folder a.yaml");
  expect_refusal("lockstep report run", "--output is required");
  succeed("test ! -e a.html");
}

}  // namespace
}  // namespace lockstep::test
