// Callbacks, data, a loss and a model of the caller's, on one rank.
#include <cmath>

#include "tests/api/custom_run.h"

namespace lockstep::test {
namespace {

TEST(Custom, CallbacksComeInOrderAndCanStopAndReport) {
  const TemporaryFolder folder;
  TrainRequest request = small_request(folder.path("run"), {"training.eval_interval=2", "checkpoint.save_interval=3",
                                                            "checkpoint.keep=1", "checkpoint.keep_best=0"});
  request.validation_data = {"held out", request.data.sample, 5};
  std::string calls;
  const auto note = [&](char kind, int64_t step) { calls += kind + std::to_string(step) + ' '; };
  request.callbacks.before_step = [&](RunHandle& run) { note('b', run.step()); };
  request.callbacks.after_step = [&](RunHandle& run, std::span<const Metric> metrics) {
    note('a', run.step());
    run.report("twice", 2 * find_number(metrics, "loss").value_or(NAN));
    if (run.step() == 2) run.stop("enough");
  };
  request.callbacks.after_evaluation = [&](RunHandle& run, std::span<const Metric> metrics) {
    note('e', run.step());
    double sum = 0;
    double targets = 0;
    for (int64_t number = 0; number < 5; ++number) {
      const std::array sequence = {numbered_sequence(number)};
      const std::vector<float> scores = run.model().score(sequence).front();
      for (const float log_prob : scores) sum -= log_prob;
      targets +=
          static_cast<double>(std::ranges::count_if(sequence[0].labels, [](int32_t label) { return label >= 0; }));
    }
    EXPECT_NEAR(find_number(metrics, "valid_loss").value_or(NAN), sum / targets, 1e-6);
  };
  std::vector<int64_t> saves;
  request.callbacks.after_save = [&](RunHandle& /*run*/, int64_t step, const std::string& checkpoint) {
    saves.push_back(step);
    EXPECT_TRUE(std::filesystem::exists(checkpoint + "/manifest.json"));
  };

  const TrainResult first = train(request);
  EXPECT_TRUE(!first.is_finished && first.step == 2 && first.reason == "enough");
  EXPECT_EQ(nlohmann::json::parse(read_bytes(folder.path("run/status.json")))["cause"], "callback");
  EXPECT_TRUE(train(request).is_finished);
  EXPECT_EQ(calls, "b1 a1 b2 a2 e2 b3 a3 b4 a4 e4 b5 a5 b6 a6 e6 ");
  EXPECT_EQ(saves, (std::vector<int64_t>{2, 3, 6}));
  const std::string lines = read_bytes(folder.path("run/metrics.jsonl"));
  const auto last = nlohmann::json::parse(lines.substr(lines.rfind("{\"step\"")));
  EXPECT_EQ(last["custom/twice"], 2 * double{last["loss"]});
}

TEST(Custom, ALossOfMinusTheLogProbabilitiesIsCrossEntropyToTheBit) {
  const TemporaryFolder folder;
  train(small_request(folder.path("built-in")));
  TrainRequest request = small_request(folder.path("custom"));
  request.loss = {plain_cross_entropy};
  train(request);
  EXPECT_EQ(digest_of(folder.path("custom")), digest_of(folder.path("built-in")));
}

TEST(Custom, ALossCanRestateDpoOnPairsOfItsOwn) {
  const TemporaryFolder folder;
  const auto losses_with = [&](const std::string& name, const CustomLoss& loss) {
    TrainRequest request = small_request(folder.path(name), {"training.objective=dpo"});
    request.data = {.name = "pairs",
                    .sample =
                        [](int64_t number) {
                          return std::vector{numbered_sequence(number % 8), numbered_sequence(8 + number % 8)};
                        },
                    .sequences_per_sample = 2};
    request.loss = loss;
    std::vector<double> losses;
    request.callbacks.after_step = [&](RunHandle& /*run*/, std::span<const Metric> metrics) {
      for (const char* metric : {"loss", "rewards/margins"})
        losses.push_back(find_number(metrics, metric).value_or(NAN));
    };
    train(request);
    return losses;
  };
  const auto dpo = [](const ScoredSample& pair) {
    const auto reward = [&](size_t side) {
      return 0.1 * (pair.sequences[side].log_prob() - pair.sequences[side].reference_log_prob);
    };
    const double doubt = 1 / (1 + std::exp(reward(0) - reward(1)));
    std::ranges::fill(pair.sequences[0].weights, 0.1 * doubt);
    std::ranges::fill(pair.sequences[1].weights, -0.1 * doubt);
    return -std::log(1 - doubt);
  };
  const std::vector<double> built_in = losses_with("built-in", {});
  const std::vector<double> custom = losses_with("custom", {dpo, CustomLoss::Mean::over_samples});
  ASSERT_EQ(custom.size(), 12);
  for (size_t i = 0; i < custom.size(); ++i) EXPECT_NEAR(custom[i], built_in[i], 1e-5);
  EXPECT_LT(custom[10], custom[0]);
}

TEST(Custom, APairMustBeTheOneThatTheReferenceScored) {
  const TemporaryFolder folder;
  TrainRequest request = small_request(folder.path("run"), {"training.objective=dpo", "run.exit_interval=2"});
  int64_t shift = 100;
  request.data.sample = [&](int64_t number) {
    return std::vector{numbered_sequence(number), numbered_sequence(number + shift)};
  };
  request.data.sequences_per_sample = 2;
  train(request);
  shift = 200;
  EXPECT_TRUE(contains(error_of(request), "sample 8 of the custom data 'numbers' is not the pair that the reference"));
  shift = 0;
  EXPECT_TRUE(contains(error_of(request), "its two sides are identical"));
  shift = 100;
  EXPECT_EQ(train(request).step, 4);
}

TEST(Custom, ACallbackKnowsTheStepsSamplesAndItsLastReportIsKept) {
  const TemporaryFolder folder;
  TrainRequest request = small_request(folder.path("run"), {"training.rampup_batch_size=2,2,4"});
  std::vector<int64_t> announced;
  std::vector<int64_t> scored;
  request.callbacks.before_step = [&](RunHandle& run) {
    std::ranges::copy(run.sample_numbers(), std::back_inserter(announced));
  };
  request.callbacks.after_save = [](RunHandle& run, int64_t /*step*/, const std::string& /*folder*/) {
    run.report("score", 0.25);
  };
  request.loss = {[&](const ScoredSample& sample) {
    if (std::ranges::count(scored, sample.number) == 0) scored.push_back(sample.number.value_or(-1));
    return plain_cross_entropy(sample);
  }};
  train(request);
  EXPECT_EQ(announced.size(), 2 + 2 + 4 * 4);
  EXPECT_EQ(announced, scored);
  EXPECT_TRUE(contains(read_bytes(folder.path("run/train.log")), "custom/score: 0.25"));
}

TEST(Custom, ARunWithALossOfItsOwnResumesOnlyWithOne) {
  const TemporaryFolder folder;
  TrainRequest request = small_request(folder.path("run"), {"training.objective=cross_entropy", "run.exit_interval=2"});
  request.loss = {plain_cross_entropy};
  train(request);
  request.loss = {};
  EXPECT_TRUE(contains(error_of(request), "only that program can resume it"));
  EXPECT_TRUE(train(small_request(folder.path("branch"), {"run.branch_from=" + folder.path("run")})).is_finished);
}

TEST(Custom, ALoadedModelIsTheTrainedOne) {
  const TemporaryFolder folder;
  TrainRequest request = small_request(folder.path("run"), {"model.vocab_size=null", "data.tokenizer=bytes"});
  request.loss = {plain_cross_entropy};
  const std::vector sequences = {numbered_sequence(1), numbered_sequence(2)};
  const Sampling sampling{.temperature = 1, .top_k = 20, .seed = 7};
  std::vector<std::vector<float>> scores;
  std::vector<int32_t> text;
  request.callbacks.after_save = [&](RunHandle& run, int64_t /*step*/, const std::string& /*folder*/) {
    scores = run.model().score(sequences);
    text = run.model().generate(sequences[0].tokens, 9, sampling);
  };
  train(request);

  const std::unique_ptr<Model> model = load_model(folder.path("run"), {"run.device=cpu"});
  const std::vector<std::vector<float>> loaded = model->score(sequences);
  for (size_t i = 0; i < sequences.size(); ++i) {
    ASSERT_EQ(loaded[i].size(), sequences[i].tokens.size());
    for (size_t token = 0; token < loaded[i].size(); ++token) {
      EXPECT_NEAR(loaded[i][token], scores[i][token], 1e-5);
      EXPECT_EQ(loaded[i][token] == 0, sequences[i].labels[token] == kNoLabel);
    }
  }
  EXPECT_EQ(model->generate(sequences[0].tokens, 9, sampling), text);
  EXPECT_EQ(model->decode(model->encode("añ")), "añ");
  EXPECT_EQ(model->eos_token(), 256);

  // Greedy decoding takes the label that scores highest.
  std::vector<Sequence> all(model->vocab_size(), {{5}, {0}});
  for (int32_t id = 0; id < model->vocab_size(); ++id) all[id].labels = {id};
  const std::vector<std::vector<float>> by_label = model->score(all);
  EXPECT_EQ(model->generate(std::vector{5}, 1, {}).front(), std::ranges::max_element(by_label) - by_label.begin());

  EXPECT_TRUE(model->score({}).empty());
  EXPECT_THROW(model->score(std::vector{Sequence{{999}, {1}}}), std::runtime_error);
  EXPECT_THROW(model->generate({}, 1, {}), std::runtime_error);
  EXPECT_THROW(model->generate(std::vector{5}, 1, {.top_p = 0}), std::runtime_error);
  EXPECT_THROW(model->encode_chat(std::vector<ChatMessage>{{"user", "hi"}}), std::runtime_error);
  EXPECT_THROW(load_model(folder.path("nowhere")), TrainError);
}

TEST(Custom, MistakesAreNamed) {
  const TemporaryFolder folder;
  const auto error_with = [&](const std::vector<std::string>& keys, const std::function<void(TrainRequest&)>& change) {
    std::filesystem::remove_all(folder.path("run"));
    TrainRequest request = small_request(folder.path("run"), keys);
    change(request);
    return error_of(request);
  };
  const auto error_for = [&](const std::vector<Sequence>& sample) {
    return error_with({},
                      [&](TrainRequest& request) { request.data.sample = [&](int64_t /*number*/) { return sample; }; });
  };
  const auto nothing = [](TrainRequest& /*request*/) {};
  const auto with_a_loss = [](TrainRequest& request) { request.loss = {plain_cross_entropy}; };
  EXPECT_TRUE(contains(error_for({}), "sample 0 of the custom data 'numbers': it has 0 sequences"));
  EXPECT_TRUE(contains(error_for({{{1, 2}, {3}}}), "2 tokens and 1 label"));
  EXPECT_TRUE(contains(error_for({{{1}, {20}}}), "the id 20"));
  EXPECT_TRUE(
      contains(error_for({{std::vector(17, 1), std::vector(17, 1)}}), "from 1 to data.seq_length, which is 16"));
  EXPECT_TRUE(contains(error_with({"data.train=text.txt"}, nothing), "data.train would have no effect"));
  EXPECT_TRUE(contains(error_with({"data.split=9,1"}, nothing), "cannot divide custom data"));
  EXPECT_TRUE(contains(error_with({"training.objective=dpo"}, nothing),
                       "sequences_per_sample is 1, but a sample of this run has 2"));
  EXPECT_TRUE(contains(error_with({"training.objective=custom"}, nothing), "only that program can compute it"));
  EXPECT_TRUE(
      contains(error_with({"training.objective=distill"}, with_a_loss), "training.objective would have no effect"));
  EXPECT_TRUE(contains(error_with({"training.logit_z_loss=0.1"}, with_a_loss), "applies only with"));
  EXPECT_TRUE(contains(error_with({}, [](TrainRequest& request) { request.data.name.clear(); }), "needs a name"));

  Model* kept = nullptr;
  EXPECT_TRUE(contains(error_with({},
                                  [&](TrainRequest& request) {
                                    request.callbacks.before_step = [&](RunHandle& run) { kept = &run.model(); };
                                    request.loss = {[&](const ScoredSample& /*sample*/) {
                                      return kept->generate(std::vector{1}, 1, {})[0];
                                    }};
                                  }),
                       "only inside a callback"));

  TrainRequest request = small_request(folder.path("renamed"), {"run.exit_interval=2"});
  train(request);
  request.data.name = "others";
  EXPECT_TRUE(contains(error_of(request), "checkpoint.accept_new_data"));
}

}  // namespace
}  // namespace lockstep::test
