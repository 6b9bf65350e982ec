#include "tests/support/numbers.h"
#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

TEST_F(ProgramTest, LearnsReportsAndSamples) {
  const Outcome outcome = succeed(
      "lockstep train a.yaml training.train_iters=150 training.global_batch_size=8 monitoring.log_interval=40 "
      "data.split=9,1 training.eval_interval=100 sample.tokens=12 'sample.prompt=the quick'");
  EXPECT_TRUE(contains(outcome.out, "the quick brown fox."));
  EXPECT_TRUE(contains(outcome.out, "memory of rank 0"));
  EXPECT_TRUE(contains(read_bytes(folder.path("run/train.log")), "step 150/150 | loss"));
  EXPECT_EQ(status()["state"], "finished");
  EXPECT_EQ(status()["step"], 150);

  std::vector<int> steps;
  for (const nlohmann::json& line : metrics()) {
    steps.push_back(line["step"]);
    for (const char* name : {"loss", "grad_norm", "param_norm", "num_zeros", "lr", "tokens_per_sec", "samples_per_sec",
                             "tflops_per_device", "mfu", "memory_max_allocated_mb"}) {
      EXPECT_TRUE(line.at(name).is_number()) << name;
    }
    EXPECT_EQ(line["consumed_tokens"], steps.back() * 8 * 16);
    EXPECT_EQ(line.contains("valid_loss"), steps.back() == 100 || steps.back() == 150);
  }
  EXPECT_EQ(steps, (std::vector{40, 80, 100, 120, 150}));
  EXPECT_LT(metrics().back()["valid_loss"], 0.6);
}

TEST_F(ProgramTest, EightRanksTrainAsOneAndRepeatBitForBit) {
  const std::string train =
      "lockstep train a.yaml model.family=gpt2 model.hidden_dropout=0.1 model.attention_dropout=0.1 data.split=99,1 "
      "data.separator='\\n' data.reset_attention_mask=true ";
  succeed(train + "run.dir=one");
  const Outcome outcome = succeed("mpirun -np 8 " + train + "parallel.tensor=2 parallel.pipeline=2");
  succeed("mpirun -np 8 " + train + "parallel.tensor=2 parallel.pipeline=2 run.dir=again");
  EXPECT_EQ(exact_metrics(), exact_metrics("again"));
  EXPECT_EQ(outcome.out.find("step 4/4 | loss"), outcome.out.rfind("step 4/4 | loss")) << "only one rank logs";
  EXPECT_EQ(outcome.out.find('\033'), std::string::npos) << "no progress bar in a file";
  for (const char* name : {"loss", "valid_loss"}) {
    EXPECT_TRUE(within(metrics().back()[name].get<double>(), metrics("one").back()[name].get<double>(), 1e-5)) << name;
  }
}

TEST_F(ProgramTest, APreparedDatasetTrainsAsItsTextDoes) {
  EXPECT_TRUE(contains(succeed("lockstep prepare text.txt --separator '\\n' --output sets/text").out, "600 documents"));
  succeed("lockstep train a.yaml data.train=sets/text run.dir=prepared");
  succeed("lockstep train a.yaml data.separator='\\n'");
  EXPECT_EQ(exact_metrics("prepared"), exact_metrics());
}

TEST_F(ProgramTest, DataThatGoesBadDuringARunLosesNoStep) {
  succeed("lockstep prepare text.txt --output set && cp set.bin good.bin");
  const std::string train = kTrain + "data.train=set training.train_iters=1000000 checkpoint.save_interval=1000000 ";
  expect_refusal(
      "mpirun -np 2 " + train + "& await test -s run/metrics.jsonl; tr '\\000-\\377' z <good.bin 1<>set.bin; wait $!",
      "set.bin was overwritten");
  const std::string last_step = metrics().back()["step"].dump();
  succeed("cp good.bin set.bin");
  EXPECT_TRUE(contains(succeed(train + "run.exit_interval=1").out, "resumed from step " + last_step + ","));
}

TEST_F(ProgramTest, TheResolvedConfigRepeatsTheRun) {
  succeed("lockstep train a.yaml run.seed=5 && lockstep train run/resolved_config.yaml run.dir=again");
  EXPECT_EQ(exact_metrics(), exact_metrics("again"));
}

TEST_F(ProgramTest, ADivergedRunEndsWithAMessage) {
  const Outcome outcome = shell(
      "mpirun -np 2 lockstep train a.yaml optimizer.lr=1e30 training.train_iters=99 optimizer.max_skipped_steps=3");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(contains(outcome.err, "error: the gradient has not been finite for 3 steps in a row"));
  EXPECT_EQ(status()["state"], "failed");
  EXPECT_EQ(metrics().back()["skipped_steps"], 3);
  EXPECT_EQ(shell("lockstep train a.yaml optimizer.lr=1e30 training.train_iters=6").status, 1);
}

TEST_F(ProgramTest, BadInputIsRefusedBeforeAnyWork) {
  succeed("lockstep prepare text.txt --output set && cp set.idx cut.idx && head -c 99 set.bin > cut.bin");
  succeed("cp set.idx foreign.idx && cp set.bin foreign.bin");
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"model.hiden_size=8", "command line: unknown key model.hiden_size; the nearest is model.hidden_size"},
      {"data.train=none", "data.train cannot be used: there is no file none"},
      {"data.train=cut", "cut.bin is truncated"},
      {"data.train=foreign", "model.vocab_size is needed"},
      {"data.train=foreign model.vocab_size=300 data.eod_mask_loss=true", "data.eod_token is needed"},
      {"data.train=foreign model.vocab_size=300 sample.tokens=3", "needs a tokenizer"},
      {"data.train=set data.separator=x", "applies only to a text file"},
      {"model.vocab_size=256", "text.txt: document 0 has the token 256"},
      {"data.split=9999,1", "for validation, but one sample takes 17"},
      {"data.seq_length=1e5", "a.yaml:3: data.train gives"},
      {"model.hidden_size=65536 model.num_layers=999", "the job is too large for the memory"},
      {"model.hidden_size=65536 model.num_layers=999 run.precision=bf16", "the job is too large for the memory"},
      {"run.dir=text.txt/run", "run.dir cannot be used"},
  };
  for (const auto& [overrides, message] : cases) expect_refusal("lockstep train a.yaml " + overrides, message);
  if (LOCKSTEP_IS_SANITIZED == 0) {  // ASan maps terabytes
    expect_refusal("ulimit -v 1500000; lockstep train a.yaml model.hidden_size=2048", "`ulimit -v` allows");
  }
  expect_refusal("lockstep train none.yaml", "cannot read none.yaml");
  expect_refusal("lockstep train", "config is required");
  expect_refusal("lockstep", "name a command");
  EXPECT_FALSE(std::filesystem::exists(folder.path("run")));
}

TEST_F(ProgramTest, DoubtfulDataGetsAWarning) {
  EXPECT_TRUE(contains(succeed("lockstep prepare text.txt --separator none --output set").err, "divided nothing"));
  EXPECT_TRUE(
      contains(succeed("lockstep train a.yaml data.separator=none run.dir=1").err, "divides nothing in text.txt"));
  EXPECT_TRUE(contains(succeed("lockstep train a.yaml data.eod_token=10 run.dir=2").err,
                       "document 0 of text.txt ends with 256"));
  EXPECT_TRUE(contains(succeed("rm set.tokenizer.json; lockstep train a.yaml data.valid=set").err,
                       "does not record its tokenizer"));
}

TEST_F(ProgramTest, RanksRefuseTogetherWithOneMessage) {
  expect_refusal("mpirun -np 3 lockstep train a.yaml", "does not divide among 3 data-parallel replicas; 3 or 6 would");
  expect_refusal("mpirun -np 2 lockstep train a.yaml model.vocab_size=256",
                 "rank 1: text.txt: document 0 has the token 256");
  expect_refusal("mpirun -np 1 lockstep train a.yaml : -np 1 lockstep train a.yaml data.train=none", "rank 1: ");
  expect_refusal("mpirun -np 1 lockstep train a.yaml : -np 1 lockstep train a.yaml run.seed=1",
                 "the config a.yaml differs");
  succeed("tr x y < text.txt > other.txt");
  expect_refusal("mpirun -np 1 lockstep train a.yaml : -np 1 lockstep train a.yaml data.train=other.txt",
                 "the dataset text.txt differs between rank 0 and rank 1");
}

TEST_F(ProgramTest, WithoutAGpuOrItsLibrariesItSaysSoAndUsesTheCpu) {
  // The program with no module beside it; with a library that cannot be loaded; and with every GPU hidden.
  succeed(
      "mkdir bare broken && cp \"$(command -v lockstep)\" bare && : > broken/libcublasLt.so.12 && : > "
      "broken/libcublasLt.so.13");
  for (const std::string program :
       {"bare/lockstep", "LD_LIBRARY_PATH=broken lockstep", "CUDA_VISIBLE_DEVICES= lockstep"}) {
    EXPECT_TRUE(contains(succeed(program + " train a.yaml run.device=auto && rm -r run").out,
                         "1 thread; precision fp32; chosen because CUDA cannot be used: "));
    expect_refusal(program + " train a.yaml run.device=cuda", "run.device is cuda, but CUDA cannot be used: ");
  }
}

TEST_F(ProgramTest, AFailedPrepareLeavesTheOldDataset) {
  succeed(
      "lockstep prepare text.txt --output sets/a && cp sets/a.bin before.bin && : > empty.txt && echo '{' > bad.jsonl");
  expect_refusal("lockstep prepare text.txt bad.jsonl --output sets/a", "bad.jsonl:1");
  expect_refusal("lockstep prepare empty.txt --output sets/a", "there is no text in empty.txt");
  expect_refusal("lockstep prepare none.txt --output sets/a", "cannot read none.txt");
  expect_refusal("lockstep prepare sets/a.bin --output sets/a", "would overwrite the input");
  expect_refusal("lockstep prepare text.txt --output sets/a --tokenizer nobody/nothing", "hf download nobody/nothing");
  expect_refusal("lockstep prepare text.txt --output sets/a --text-key body", "only to JSONL");
  EXPECT_EQ(succeed("cmp sets/a.bin before.bin && ls sets").out, "a.bin\na.idx\na.tokenizer.json\n");
}

TEST_F(ProgramTest, BenchPrintsOneLineOfJson) {
  const Outcome outcome =
      succeed("mpirun -np 2 lockstep bench tiny --json run.device=cpu training.train_iters=1 run.precision=bf16");
  const nlohmann::json result = nlohmann::json::parse(outcome.out);
  EXPECT_EQ(std::tuple(result["workload"], result["dtype"], result["ranks"]), std::tuple("tiny", "bf16", 2));
  EXPECT_TRUE(within(result["tokens_per_sec"].get<double>() * result["step_seconds"].get<double>(), 768, 1e-9));
  EXPECT_GT(result["peak_rss_mb"], 10);
  EXPECT_TRUE(contains(outcome.err, "809,856 parameters"));  // as transformers counts them
  EXPECT_GT(
      nlohmann::json::parse(succeed("lockstep bench tiny --json training.train_iters=1 --save-in disk && rmdir disk")
                                .out)["checkpoint_gb"],
      809856 * 12e-9);
  expect_refusal("lockstep bench huge", "choose tiny, gpt2-124m, llama-135m, llama-long, moe-small or qwen2.5-1.5b");
  expect_refusal("lockstep bench tiny data.train=text.txt", "has no effect on a benchmark");
}

TEST_F(ProgramTest, BenchProfilesOpsAndPacksDocuments) {
  const std::string bench = "lockstep bench tiny --json run.device=cpu training.train_iters=1 ";
  const auto flops_of = [](const Outcome& outcome) {
    const nlohmann::json result = nlohmann::json::parse(outcome.out);
    return result["tflops_per_device"].get<double>() * 1e12 * result["step_seconds"].get<double>();
  };
  const Outcome whole = succeed(bench + "--profile");
  EXPECT_TRUE(contains(whole.err, "attention_backward            4 "));
  EXPECT_TRUE(contains(whole.err, " m=768 n=384 k=128 "));
  EXPECT_TRUE(contains(whole.err, " 12x64 tokens, 4/4 heads of 32 "));
  EXPECT_LT(flops_of(succeed(bench + "--mean-document-length 16")), flops_of(whole));
  // 6 × layers × hidden × Σ length², for 12 samples.
  EXPECT_TRUE(within(flops_of(whole) - flops_of(succeed(bench + "--document-length 16")),
                     6.0 * 4 * 128 * 12 * (64 * 64 - 4 * 16 * 16), 1e-6));
  EXPECT_TRUE(contains(succeed("LOCKSTEP_CPU_ISA=emulated_bf16 " + bench).err, "(EMULATED_BF16)"));
  expect_refusal("LOCKSTEP_CPU_ISA=MMX " + bench, "LOCKSTEP_CPU_ISA cannot be followed");
}

TEST_F(ProgramTest, BenchFailsOnALossThatIsNotFinite) {
  const Outcome outcome = shell("lockstep bench tiny run.device=cpu training.train_iters=1 optimizer.lr=1e30");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_TRUE(contains(outcome.err, "step 2 has a loss of"));
}

TEST_F(ProgramTest, BenchPrintsAWorkloadThatPlanReads) {
  succeed("lockstep bench qwen2.5-1.5b --print-config >qwen.yaml");
  const nlohmann::json plan = nlohmann::json::parse(succeed("lockstep plan qwen.yaml --ranks 1 --json").out);
  EXPECT_EQ(plan["parameters"], 1'543'714'304);  // as in the published model's files
}

}  // namespace
}  // namespace lockstep::test
