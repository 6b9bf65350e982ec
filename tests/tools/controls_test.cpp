// The everyday controls: a run's length, early stopping, new tokens, `eval`, `generate` and the log.
#include <fmt/format.h>
#include <numbers>
#include <set>

#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

class Controls : public ProgramTest {
 protected:
  Controls() {
    std::string lines;  // each fills a sample of 16 tokens by more than half
    for (int i = 10; i < 30; ++i)
      lines += fmt::format(R"({{"prompt": "{0} and {0} is", "completion": " {1}"}})"
                           "\n",
                           i, 2 * i);
    folder.write("pairs.jsonl", lines);
  }
  nlohmann::json json_of(const std::string& command) const {
    return nlohmann::json::parse(succeed(command + " --json").out);
  }

  // An exported model keeps neither setting, and `auto` would choose the precision by the processor.
  const std::string as_trained = " data.seq_length=16 run.precision=fp32";
  const std::string pairs = "data.train=pairs.jsonl training.train_iters=null ";
  const std::string tokenizer = "data.tokenizer=" + fixture_path("tokenizers/qwen3") + " ";
};

TEST_F(Controls, EpochsSamplesAndTokensComeToWholeSteps) {
  for (const auto& [length, steps] : {std::pair("training.train_epochs=3", 15),
                                      {"training.train_epochs=0.5", 3},
                                      {"training.train_samples=9", 3},
                                      {"training.train_tokens=128", 2},
                                      {"training.train_samples=12 training.rampup_batch_size=2,2,4", 4}}) {
    EXPECT_EQ(json_of("lockstep plan a.yaml --ranks 1 --hardware h100 " + pairs + length).at("steps"), steps) << length;
    succeed("rm -rf run && " + kTrain + pairs + length);
    EXPECT_EQ(metrics().back().at("step"), steps) << length;
  }
  expect_refusal(kTrain + "training.train_epochs=1", "training.train_iters");
  expect_refusal(kTrain + pairs + "training.train_epochs=1 training.train_tokens=1", "each give the run's length");
}

TEST_F(Controls, ARunOfEpochsResumesToTheSameBitsOnAnotherLayout) {
  const std::string train =
      kTrain + pairs + "run.bitwise=true training.train_epochs=2 optimizer.lr_warmup_fraction=0.3 ";
  succeed(train + "run.dir=whole && " + train + "run.exit_interval=4 && mpirun -np 2 " + train);
  EXPECT_EQ(tensors("run"), tensors("whole"));
  EXPECT_DOUBLE_EQ(metrics()[0].at("lr"), 0.01 / 3);
}

TEST_F(Controls, ASplitDrawsWholeExamplesFromAllOver) {
  std::set<std::string> trained;
  for (int step = 1; step <= 5; ++step) {
    const nlohmann::json batch = json_of(fmt::format(
        "lockstep inspect a.yaml data.train=pairs.jsonl data.split=1,1 training.train_iters=5 --step {}", step));
    for (const nlohmann::json& sample : batch.at("samples"))
      trained.insert({sample["tokens"][0].get<char>(), sample["tokens"][1].get<char>()});
  }
  EXPECT_EQ(trained.size(), 10);
  EXPECT_GE(*trained.rbegin(), "20");
}

TEST_F(Controls, OverlongExamplesAreDroppedCutOrRefused) {
  succeed(R"(echo '{"prompt": "1 and 1 is", "completion": " two, as everyone knows"}' >>pairs.jsonl)");
  const std::string train = "rm -rf run; " + kTrain + "data.train=pairs.jsonl data.overlong=";
  EXPECT_TRUE(contains(succeed(train + "drop").out, "training uses 20 examples"));
  EXPECT_TRUE(contains(succeed(train + "truncate").out, "cuts 1 example"));
  expect_refusal(train + "error", "the first is number 21");
}

TEST_F(Controls, EarlyStoppingCountsAcrossAResumeAndLeavesTheBest) {
  folder.write("other.txt", std::string(192, 'Z'));
  const std::string train = kTrain +
                            "data.valid=other.txt training.train_iters=50 training.eval_interval=2 "
                            "training.early_stopping_patience=3 ";
  EXPECT_TRUE(contains(succeed(train + "run.exit_interval=5 && mpirun -np 2 " + train).out, "has not fallen below"));
  std::pair best(1e9, 0);
  for (const nlohmann::json& line : metrics()) best = std::min(best, {line.value("valid_loss", 1e9), line.at("step")});
  EXPECT_EQ(metrics().back().at("step"), best.second + 6);
  EXPECT_EQ(status().at("state"), "finished");

  succeed(train);
  EXPECT_EQ(metrics().back().at("step"), best.second + 6) << "a finished run stays finished";
  succeed("lockstep export run --best --output best");
  EXPECT_NEAR(json_of("lockstep eval best data.valid=other.txt" + as_trained).at("valid_loss"), best.first, 1e-5);
}

TEST_F(Controls, AddedTokensGrowTheModelAndLeaveItsOtherRows) {
  succeed(kTrain + tokenizer + "run.dir=base && lockstep export base --output hf");
  const std::string tune = kTrain + "model.init_from=hf data.add_tokens=quick,lazy lora.rank=2 run.bitwise=true ";
  EXPECT_TRUE(contains(succeed(tune).out, "grows the vocabulary from 484 to 486"));
  succeed("mpirun -np 4 " + tune + "parallel.tensor=2 parallel.pipeline=2 run.dir=grid");
  EXPECT_EQ(tensors("grid"), tensors("run"));

  succeed("lockstep export run --merge-lora --output merged");
  EXPECT_EQ(nlohmann::json::parse(read_bytes(folder.path("merged/config.json"))).at("vocab_size"), 486);
  const std::string text = " data.valid=text.txt" + as_trained;
  EXPECT_NEAR(json_of("lockstep eval merged" + text).at("valid_loss"),
              json_of("lockstep eval run" + text).at("valid_loss"), 1e-5);
  expect_refusal(kTrain + tokenizer + "run.dir=base training.train_iters=5 data.add_tokens=quick", "data.add_tokens");
}

TEST_F(Controls, BitsPerByteCountTheBytesOfTheTargets) {
  folder.write("cats.txt", [] {
    std::string text;
    for (int i = 0; i < 200; ++i) text += " the";
    return text;
  }());
  succeed(kTrain + tokenizer + "&& " + kTrain + "run.dir=bytes");
  for (const auto& [run, bytes] : {std::pair("run", 4), {"bytes", 1}}) {
    for (const int length : {13, 1000}) {  // the last sample is partial, or the only one
      const nlohmann::json result =
          json_of(fmt::format("lockstep eval {} data.valid=cats.txt data.seq_length={}", run, length));
      const double targets = 800.0 / bytes;  // all tokens but the first, and the end of the document
      EXPECT_EQ(result.at("targets"), targets);
      EXPECT_NEAR(result.at("bits_per_byte"),
                  result.at("valid_loss").get<double>() * targets / std::numbers::ln2 / (800 - bytes), 1e-9);
    }
  }
}

TEST_F(Controls, GenerateHoldsAConversationInTheModelsWholeContext) {
  succeed(kTrain + tokenizer + "training.train_iters=1 model.init_method_std=0.15 && lockstep export run --output hf");
  succeed(R"(sed -i 's/"max_position_embeddings": *16/"max_position_embeddings": 512/' hf/config.json)");
  const std::string generate = "lockstep generate hf --temperature 0 --tokens 6 ";
  const std::string tail = std::string(99, '7') + "'";
  EXPECT_NE(succeed(generate + "--prompt '" + std::string(99, '1') + tail).out.substr(198),
            succeed(generate + "--prompt '" + std::string(99, '2') + tail).out.substr(198));

  const std::string first = succeed(generate + "--chat --prompt one").out;
  const std::string both = succeed(R"(printf 'one\ntwo\n' | )" + generate + "--chat").out;
  ASSERT_TRUE(both.starts_with(first)) << both;
  EXPECT_GT(both.size(), first.size());
  EXPECT_NE(both.substr(first.size()), succeed(generate + "--chat --prompt two").out) << "it forgot the first turn";
}

TEST_F(Controls, ARunOnAMegatronDatasetIsGivenItsTokenizerAfterwards) {
  const std::string qwen = fixture_path("tokenizers/qwen3");
  succeed("lockstep prepare text.txt --output ids --tokenizer " + qwen + " && rm ids.tokenizer.*");
  succeed(kTrain + "data.train=ids model.vocab_size=484");
  expect_refusal("lockstep generate run --prompt the", "data.tokenizer");
  const std::string generate = " --prompt the --tokens 5 --temperature 0 ";
  succeed("lockstep export run --output hf " + tokenizer);
  EXPECT_EQ(succeed("lockstep generate run" + generate + tokenizer).out,
            succeed("lockstep generate hf" + generate).out);
}

TEST_F(Controls, TheLogHasTheFirstStepTheTokenizerAndTheMeanLoss) {
  succeed(kTrain + "run.dir=each");
  const std::vector<nlohmann::json> each = metrics("each");
  const auto loss = [&](int step) { return each.at(step - 1).at("loss").get<double>(); };
  const std::string log = succeed(kTrain + "monitoring.log_interval=4").out;
  EXPECT_TRUE(contains(log, "tokenizer: bytes"));
  EXPECT_TRUE(contains(log, fmt::format("step 1/4 | loss {:.4f}", loss(1))));
  EXPECT_TRUE(
      contains(log, fmt::format("step 4/4 | loss {:.4f} | mean {:.4f}", loss(4), (loss(2) + loss(3) + loss(4)) / 3)));
}

}  // namespace
}  // namespace lockstep::test
