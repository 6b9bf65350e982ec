// eval, generate and inspect.
#include "tests/support/numbers.h"
#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

TEST_F(ProgramTest, EvalRepeatsTheRunsValidationLossOnAnyLayout) {
  const std::string eval = "lockstep eval a.yaml data.split=9,1 --json ";
  expect_refusal(eval, "has no checkpoint to evaluate");
  succeed("mpirun -np 4 " + kTrain +
          "data.split=9,1 parallel.tensor=2 parallel.pipeline=2 checkpoint.save_interval=2 training.eval_interval=2");
  const auto loss = [&](const std::string& command) {
    return nlohmann::json::parse(succeed(command).out)["valid_loss"].get<double>();
  };
  succeed("rm run/checkpoints/*/exp_avg*");  // the weights are enough
  EXPECT_TRUE(within(loss(eval), metrics()[3]["valid_loss"].get<double>(), 1e-6));
  EXPECT_TRUE(within(loss("mpirun -np 2 " + eval + "--checkpoint run/checkpoints/step-00000002/"),
                     metrics()[1]["valid_loss"].get<double>(), 1e-6));
  EXPECT_EQ(loss(eval + "run.dir=other model.init_from=run/checkpoints"), loss(eval));
  expect_refusal("lockstep eval a.yaml", "must name the data");
  expect_refusal(eval + "model.num_layers=1", "model.num_layers is 1");
}

TEST_F(ProgramTest, GenerateContinuesAPromptFromAnyLayout) {
  succeed("mpirun -np 2 " + kTrain + "parallel.pipeline=2 training.train_iters=150 training.global_batch_size=8");
  const std::string generate = "lockstep generate run run.device=cpu --prompt 'the quick' --tokens 60 ";
  const std::string greedy = succeed(generate + "--temperature 0").out;
  EXPECT_TRUE(greedy.starts_with("the quick brown fox.\n")) << greedy;
  EXPECT_EQ(greedy.size(), 9 + 60 + 1);
  for (const char* options : {"--top-k 1", "--top-p 0.001"}) EXPECT_EQ(succeed(generate + options).out, greedy);
  EXPECT_EQ(succeed("mpirun -np 4 " + generate + "--temperature 0 parallel.tensor=2").out, greedy);

  const std::string hot = succeed(generate + "--temperature 3").out;
  EXPECT_EQ(succeed(generate + "--temperature 3").out, hot);
  EXPECT_NE(succeed(generate + "--temperature 3 --seed 1").out, hot);
  EXPECT_TRUE(contains(succeed("lockstep generate run --prompt 'a prompt that is longer than a sample'").err,
                       "only the last 16"));
  for (const char* option : {"--temperature -1", "--top-p 0", "--top-p nan", "--top-k -1"})
    expect_refusal(generate + option, "must be");
  expect_refusal(generate + "optimizer.lr=1", "has no effect on generate");
  expect_refusal("lockstep generate none", "there is no folder none");
}

TEST_F(ProgramTest, InspectShowsCheckpointsDatasetsAndConfigs) {
  succeed(kTrain + "checkpoint.save_interval=2");
  const std::string text = succeed("lockstep inspect run").out;
  for (const char* part : {"integrity: ok", "step: 4", "step-00000002: ok", "model.layers.1.mlp.down_proj.weight"})
    EXPECT_TRUE(contains(text, part));
  double squares = 0;
  for (const nlohmann::json& tensor : tensors("run", "weights")) {
    squares += std::pow(tensor["norm"].get<double>(), 2);
    EXPECT_TRUE(tensor["min"] < tensor["mean"] && tensor["mean"] < tensor["max"]);
  }
  EXPECT_TRUE(within(std::sqrt(squares), metrics().back()["param_norm"].get<double>(), 1e-6));

  EXPECT_TRUE(
      contains(succeed("lockstep prepare text.txt --separator '\\n' --output set >&2 && lockstep inspect set").out,
               "documents: 600"));
  EXPECT_TRUE(contains(succeed("lockstep inspect a.yaml parallel.tensor=2").out, "kv_channels: 8"));
  expect_refusal("lockstep inspect none", "there is no file none");
  expect_refusal("lockstep inspect .", "neither a checkpoint nor a run");
}

TEST_F(ProgramTest, EveryCommandHasAnExampleAndTheVersionNamesTheBackEnds) {
  std::istringstream names(succeed("lockstep --help | sed '1,/^S[uU][bB]/d' | grep -oE '^  [a-z][a-z-]+'").out);
  int commands = 0;
  for (std::string name; names >> name; ++commands) {
    const std::string help = succeed("lockstep " + name + " --help").out;
    EXPECT_NE(help.find("lockstep " + name, help.find("Example: ")), std::string::npos) << help;
  }
  EXPECT_EQ(commands, 13);
  const std::string version = succeed("lockstep --version").out;
  for (const char* part :
       {"lockstep 0.", "\ncpu        oneDNN ", "\ncuda ", "\nnccl ", "\ncudnn ", "MPI", ", yaml-cpp 0."})
    EXPECT_TRUE(contains(version, part));
}

}  // namespace
}  // namespace lockstep::test
