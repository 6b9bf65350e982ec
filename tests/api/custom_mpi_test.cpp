// Callbacks, data, a loss and a model of the caller's, on four ranks of a program that has started MPI itself.
#include <mpi.h>

#include "tests/api/custom_run.h"

namespace lockstep::test {
namespace {

class CustomRanks : public testing::Test {
 protected:
  CustomRanks() : shared_(own_.path()) {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Bcast(shared_.data(), static_cast<int>(shared_.size()), MPI_CHAR, 0, MPI_COMM_WORLD);  // all have one length
  }
  ~CustomRanks() override { MPI_Barrier(MPI_COMM_WORLD); }

  std::string path(const std::string& name) const { return shared_ + name; }

  /// Trains on what the model itself writes, with a weight for each token.
  TrainRequest request(const std::string& name, const std::vector<std::string>& layout) {
    TrainRequest result = small_request(path(name), layout);
    result.callbacks.before_step = [this](RunHandle& run) {
      written_ = run.model().generate(std::vector{1}, 5, {.temperature = 1, .seed = run.step()});
    };
    result.data.sample = [this](int64_t number) {
      return std::vector{sequence_of(number % 2 == 0 ? std::vector{2} : std::vector{3, 4}, written_),
                         numbered_sequence(number)};
    };
    result.data.sequences_per_sample = 2;
    result.loss = {[](const ScoredSample& sample) {
                     double value = 0;
                     for (const ScoredSequence& sequence : sample.sequences) {
                       for (size_t i = 0; i < sequence.weights.size(); ++i) {
                         sequence.weights[i] =
                             static_cast<double>((sample.number.value_or(0) + sequence.labels[i]) % 3) - 0.5;
                         value -= sequence.weights[i] * sequence.log_probs[i];
                       }
                     }
                     return value;
                   },
                   CustomLoss::Mean::over_samples};
    return result;
  }

  int rank = 0;
  const std::vector<std::string> grid = {"parallel.tensor=2", "parallel.pipeline=2"};
  const std::vector<std::string> replicas = {"parallel.context=2", "parallel.zero_stage=3"};

 private:
  TemporaryFolder own_;
  std::string shared_;
  std::vector<int32_t> written_;
};

TEST_F(CustomRanks, NoLayoutStopOrExceptionChangesTheTraining) {
  EXPECT_TRUE(train(request("whole", {})).is_finished);

  TrainRequest stopping = request("run", grid);
  stopping.callbacks.after_step = [](RunHandle& run, std::span<const Metric> /*metrics*/) {
    if (run.rank() == 3) run.stop("rank 3 has had enough");
  };
  const TrainResult stopped = train(stopping);
  EXPECT_TRUE(stopped.step == 1 && stopped.reason == "rank 3 has had enough");

  // Each of these fails on some ranks only, and the step before it is saved.
  TrainRequest callback = request("run", replicas);
  callback.callbacks.before_step = [generate = callback.callbacks.before_step](RunHandle& run) {
    if (run.step() == 3 && run.rank() == 2) throw std::runtime_error("no more");
    generate(run);
  };
  EXPECT_EQ(error_of(callback), "rank 2: at step 3 the callback before_step has thrown: no more");
  EXPECT_FALSE(digest_of(path("run"), 2).empty());

  TrainRequest data = request("run", replicas);
  data.data.sample = [sample = data.data.sample](int64_t number) { return number == 15 ? throw 7 : sample(number); };
  EXPECT_TRUE(contains(error_of(data), "sample 15 of the custom data 'numbers': its function has thrown something"));
  EXPECT_FALSE(digest_of(path("run"), 3).empty());

  TrainRequest loss = request("run", grid);
  loss.loss.value = [value = loss.loss.value](const ScoredSample& sample) {
    return sample.number == 17 ? throw std::domain_error("no value") : value(sample);
  };
  EXPECT_EQ(error_of(loss), "rank 2 (and 1 more): the custom loss has thrown: no value");
  EXPECT_FALSE(digest_of(path("run"), 4).empty());

  TrainRequest lonely = request("run", grid);
  lonely.callbacks.after_step = [](RunHandle& run, std::span<const Metric> /*metrics*/) {
    if (run.rank() == 0) run.model().generate(std::vector{1}, 1, {});
  };
  EXPECT_TRUE(contains(error_of(lonely), "rank 0 has come to generate, and rank 1 to the end of after_step"));

  EXPECT_TRUE(train(request("run", replicas)).is_finished);
  EXPECT_EQ(digest_of(path("run")), digest_of(path("whole")));

  // A model of one's own needs no other rank, and agrees with one that they share.
  const std::vector sequences = {numbered_sequence(1), numbered_sequence(2), numbered_sequence(3)};
  const auto shared = load_model(path("run"), {"run.device=cpu", "parallel.tensor=2"})->score(sequences);
  const std::unique_ptr<Model> own = load_model(path("run"), {"run.device=cpu"});
  if (rank < 3) {
    EXPECT_NEAR(own->score(std::span(sequences).subspan(rank, 1))[0].back(), shared[rank].back(), 1e-5);
  }
}

TEST_F(CustomRanks, SamplesThatDifferBetweenRanksAreRefused) {
  TrainRequest uneven = small_request(path("run"), {"parallel.tensor=2"});
  uneven.data.sample = [&](int64_t number) { return std::vector{numbered_sequence(number == 6 ? rank : number)}; };
  EXPECT_TRUE(contains(error_of(uneven), "sample 6 of the custom data 'numbers' differs between the ranks"));
  EXPECT_FALSE(digest_of(path("run"), 1).empty());
}

TEST_F(CustomRanks, CallbacksOnSomeRanksOnlyAreRefused) {
  TrainRequest uneven = small_request(path("run"));
  if (rank == 0) uneven.callbacks.before_step = [](RunHandle& /*run*/) {};
  EXPECT_TRUE(contains(error_of(uneven), "the ranks have different callbacks"));
}

}  // namespace
}  // namespace lockstep::test

int main(int argc, char** argv) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &provided);
  testing::InitGoogleTest(&argc, argv);
  const int status = RUN_ALL_TESTS();
  MPI_Finalize();
  return status;
}
