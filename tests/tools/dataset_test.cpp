// A run knows its data exactly, at a resume and while it trains.
#include <fmt/core.h>

#include "core/io/checksum.h"
#include "tests/support/numbers.h"
#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

/// Makes the checkpoint's manifest as it was before datasets had checksums.
void forget_checksums(const TemporaryFolder& folder, const std::string& checkpoint) {
  nlohmann::json manifest = nlohmann::json::parse(read_bytes(folder.path(checkpoint + "/manifest.json")));
  manifest.erase("checksum");
  nlohmann::json& dataset = manifest["data"]["segments"][0]["sources"][0]["dataset"];
  EXPECT_EQ(dataset.erase("checksum") + dataset.erase("reading"), 2);
  const std::string rest = manifest.dump().substr(1);
  folder.write(checkpoint + "/manifest.json", fmt::format("{{\"checksum\": \"{}\",\n{}", Checksum::of(rest), rest));
}

TEST_F(ProgramTest, AnEditThatTheFingerprintMissesIsNoticedByEveryRunFromItsNextCheckpoint) {
  // Of each 70,313 tokens the fingerprint takes the first 65,536.
  const std::string edit = "printf y | dd of=copy.bin bs=1 seek=136000 conv=notrunc status=none; ";
  const std::string train = "XDG_CACHE_HOME=$PWD/cache " + kTrain + "run.exit_interval=1 data.train=";
  succeed("head -c 18000000 /dev/zero | tr '\\0' x > large.txt && lockstep prepare large.txt --output set");
  succeed(train + "set && for ending in bin idx tokenizer.json; do cp set.$ending copy.$ending; done");
  forget_checksums(folder, "run/checkpoints/step-00000001");
  EXPECT_TRUE(contains(succeed(train + "copy").out, "resumed from step 1"));
  expect_refusal(edit + train + "copy", "copy, whose tokens have changed since the checkpoint");
  const auto fingerprint = [&](const std::string& name) {
    return succeed("lockstep inspect " + name + " | grep finger").out;
  };
  EXPECT_EQ(fingerprint("copy"), fingerprint("set"));
  EXPECT_TRUE(contains(succeed("touch set.*; " + train + "set").out, "resumed from step 2"));
}

TEST_F(ProgramTest, ADatasetThatIsOverwrittenUnderARunCostsNoStep) {
  succeed(
      "lockstep prepare text.txt --output set && rev text.txt | lockstep prepare /dev/stdin --output valid && mkdir "
      "good && cp set.* valid.* good");
  const std::string train =
      kTrain +
      "data.train=set data.valid=valid training.eval_interval=3 training.eval_iters=1 checkpoint.keep_best=0 "
      "training.train_iters=1000000 checkpoint.save_interval=1000000 ";
  const std::string start = "rm -rf run; " + train + "& await test -s run/metrics.jsonl; ";
  for (const auto& [write, file] :
       {std::pair(": > set.bin", "set.bin"), {": > set.idx", "set.idx"}, {"cat set.bin 1<>valid.bin", "valid.bin"}}) {
    expect_refusal(fmt::format("cp good/* .; {}{}; wait $!", start, write), std::string(file) + " was overwritten");
    EXPECT_EQ(checkpoints(), fmt::format("step-{:08}\n", metrics().back()["step"].get<int64_t>())) << file;
  }
  succeed("cp good/* .; " + train + "run.exit_interval=1");
  EXPECT_TRUE(metrics().at(metrics().size() - 2).contains("valid_loss")) << "the evaluation that failed is made up for";
}

TEST_F(ProgramTest, ARunGoesOnUndisturbedWhenItsDatasetIsTouchedOrPreparedAgain) {
  const std::string train = kTrain + "data.train=set training.train_iters=1000000 checkpoint.save_interval=1000000 ";
  succeed("lockstep prepare text.txt --output set && mkdir good && cp set.* good && { " + train +
          "& await test -s run/metrics.jsonl; touch set.bin; lockstep prepare a.yaml --output set; "
          "seen=$(wc -l < run/metrics.jsonl); await eval '(( $(wc -l < run/metrics.jsonl) > seen + 3 ))'; "
          "kill -TERM $!; wait $!; }");
  succeed(train + "data.train=good/set run.dir=whole run.exit_interval=" + metrics().back()["step"].dump());
  EXPECT_EQ(tensors("run"), tensors("whole"));
}

/// The fixture was stopped at step 3 on three files that are now read otherwise. `expected.jsonl` is that run's,
/// unbroken.
TEST_F(ProgramTest, ARunThatBeganWithTheFirstReadingKeepsItUntilNewDataIsAccepted) {
  const std::string train = "lockstep train config.yaml ";
  const Outcome resumed = succeed(fmt::format("cp -r '{}'/. . && chmod -R u+w . && {}run.exit_interval=4 && {}",
                                              fixture_path("first-reading"), train, train));
  for (const char* file : {"paragraphs.txt", "records.jl", "pairs.jsonl"})
    EXPECT_TRUE(contains(resumed.err, fmt::format("this run keeps reading {} as the earlier version", file)));
  succeed("mkdir whole && cp expected.jsonl whole/metrics.jsonl");
  ASSERT_EQ(metrics().size(), 6);
  for (int i = 0; i < 6; ++i)
    EXPECT_TRUE(within(metrics()[i]["loss"].get<double>(), metrics("whole")[i]["loss"].get<double>(), 1e-5)) << i;

  EXPECT_TRUE(contains(succeed(train + "training.train_iters=7 checkpoint.accept_new_data=true").err, "'label' in"));
  // Now a mark that the user adds is a change like any other, though the first reading would not see it.
  expect_refusal("sed -i '1s/{/{\"train\": false, /' pairs.jsonl; " + train + "training.train_iters=8",
                 "whose tokens have changed");
}

/// This one learns the `<think>` that its generation prompt gives, and validates on its last examples.
TEST_F(ProgramTest, ARunThatBeganWithTheSecondReadingKeepsItAndItsSplit) {
  succeed(
      fmt::format("cp -r '{}'/. . && chmod -R u+w . && lockstep train config.yaml", fixture_path("second-reading")));
  succeed("mkdir whole && cp expected.jsonl whole/metrics.jsonl");
  ASSERT_EQ(metrics().size(), 6);
  for (int i = 0; i < 6; ++i) {
    for (const char* loss : {"loss", "valid_loss"})
      EXPECT_TRUE(within(metrics()[i][loss].get<double>(), metrics("whole")[i][loss].get<double>(), 1e-5)) << i;
  }
}

}  // namespace
}  // namespace lockstep::test
