// `plan`, against what real runs then do.
#include <set>

#include "core/error.h"
#include "tests/support/numbers.h"
#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

class Planning : public ProgramTest {
 protected:
  Planning() {
    folder.write("host.yaml", R"({name: test, device: cpu, threads: 1, ranks_per_host: 8, memory_gib: 16,
fp32_tflops: 0.1, bf16_tflops: 0.1, fp16_tflops: 0.1, fp8_tflops: 0.1, product_efficiency: 0.8, product_edge: 16,
attention_efficiency: 0.8, elementwise_gb_per_sec: 20, optimizer_gb_per_sec: 20, op_microseconds: 1,
host_gb_per_sec: 5, host_microseconds: 10, network_gb_per_sec: 5, network_microseconds: 10})");
  }

  nlohmann::json plan(const std::string& arguments, const std::string& config = "a.yaml --hardware host.yaml") const {
    return nlohmann::json::parse(succeed(fmt::format("lockstep plan {} --json {}", config, arguments)).out);
  }

  /// Of step 2's trace: for each group and kind, the most bytes of any rank.
  nlohmann::json traced_traffic() const {
    const nlohmann::json trace = nlohmann::json::parse(succeed("cat run/traces/*.json").out)["traceEvents"];
    std::map<std::pair<int, int>, std::string> groups;
    std::map<std::pair<std::string, std::string>, std::map<int, int64_t>> bytes;
    for (const nlohmann::json& event : trace) {
      if (event["name"] == "thread_name") groups[{event["pid"], event["tid"]}] = event["args"]["name"];
    }
    for (const nlohmann::json& event : trace) {
      if (event.contains("args") && event["args"].contains("bytes"))
        bytes[{groups.at({event["pid"], event["tid"]}), event["name"]}][event["pid"]] +=
            event["args"]["bytes"].get<int64_t>();
    }
    nlohmann::json traffic = nlohmann::json::array();
    for (const auto& [kind, by_rank] : bytes) {
      int64_t most = 0;
      for (const auto& [rank, total] : by_rank) most = std::max(most, total);
      traffic.push_back({{"group", kind.first}, {"kind", kind.second}, {"bytes", most}});
    }
    return traffic;
  }
};

TEST_F(Planning, TwentyLayoutsTakeTheMemoryAndMoveTheBytesThatWerePlanned) {
  const std::vector<std::pair<int, std::string>> layouts = {
      {1, ""},
      {1, "run.precision=bf16 training.micro_batch_size=1 data.split=9,1"},
      {1, "run.precision=fp8 training.recompute=selective"},
      {1, "lora.rank=4 run.precision=bf16 monitoring.norms=all"},
      {1, "model.family=gpt2 model.hidden_dropout=0.1 model.attention_dropout=0.1 run.precision=fp16"},
      {2, "data.reset_attention_mask=true model.sliding_window=9"},
      {2, "parallel.zero_stage=1 run.precision=bf16"},
      {2, "parallel.zero_stage=2 training.micro_batch_size=1"},
      {2, "parallel.zero_stage=3 training.micro_batch_size=1 training.recompute=full lora.rank=2"},
      {2, "parallel.tensor=2 model.num_key_value_heads=1 parallel.overlap_communication=false"},
      {2, "parallel.tensor=2 parallel.sequence_parallel=true training.recompute=full training.recompute_num_layers=3"},
      {2, "parallel.context=2 model.family=gpt2"},
      {2, "parallel.pipeline=2 training.micro_batch_size=1 model.family=gpt2"},
      {2, "parallel.pipeline=2 parallel.schedule=gpipe training.micro_batch_size=1 training.global_batch_size=99"},
      {3, "parallel.pipeline=3 parallel.schedule=zero_bubble training.micro_batch_size=1"},
      {3, "parallel.pipeline=3 parallel.stage_layers=3,0,1"},
      {4, "parallel.pipeline=2 parallel.schedule=interleaved parallel.virtual_stages=2 parallel.zero_stage=1"},
      {4, "parallel.tensor=2 parallel.pipeline=2 run.precision=bf16 training.recompute=selective"},
      {4, "parallel.tensor=2 parallel.context=2 parallel.sequence_parallel=true parallel.zero_stage=2"},
      {8, "parallel.tensor=2 parallel.pipeline=2 parallel.schedule=zero_bubble parallel.zero_stage=3"}};
  for (const auto& [ranks, layout] : layouts) {
    SCOPED_TRACE(layout);
    const std::string overrides =
        "model.num_layers=4 model.hidden_size=64 data.seq_length=32 training.global_batch_size=32 "
        "training.train_iters=3 monitoring.trace_steps=2 " +
        layout;
    const nlohmann::json planned = plan(fmt::format("--ranks {} {}", ranks, overrides));
    succeed(
        fmt::format("rm -rf run; {} {} {}", ranks > 1 ? fmt::format("mpirun -np {}", ranks) : "", kTrain, overrides));
    const std::vector<nlohmann::json> lines = metrics();
    EXPECT_TRUE(within(planned["memory_max_allocated_mb"].get<double>(),
                       lines.back()["memory_max_allocated_mb"].get<double>(), 0.02));
    for (const nlohmann::json& stage : planned["memory"]) {
      for (const char* name : {"weights_mb", "gradients_mb", "optimizer_state_mb", "activations_mb", "communication_mb",
                               "gather_buffers_mb"}) {
        const double real = lines.front().at(fmt::format("memory/rank_{}/{}", stage["first_rank"].get<int>(), name));
        EXPECT_NEAR(stage[name].get<double>(), real, 0.02 * real) << name;
      }
    }
    EXPECT_EQ(planned["collectives"], traced_traffic());
    const double flops_a_token =
        1e12 * ranks * lines.back()["tflops_per_device"].get<double>() / lines.back()["tokens_per_sec"].get<double>();
    if (layout.find("reset_attention") == std::string::npos) {
      EXPECT_TRUE(within(planned["flops_per_step"].get<double>(),
                         lines.front()["consumed_tokens"].get<double>() * flops_a_token, 1e-9));
    }
  }
}

TEST_F(Planning, TheParametersAndTheCheckpointAreThoseOfTheRun) {
  for (const std::string model : {"model.family=gpt2 model.hidden_size=256", "model.hidden_size=256 lora.rank=64"}) {
    const nlohmann::json planned = plan("--ranks 1 " + model);
    const std::string log =
        succeed(fmt::format("rm -rf run; {} training.train_iters=1 {} | tr -d ,", kTrain, model)).out;
    EXPECT_TRUE(contains(log, fmt::format("model: {} parameters", planned["parameters"].get<int64_t>())));
    const double bytes = std::stod(succeed("cat run/checkpoints/step-*/* | wc -c").out);
    EXPECT_TRUE(within(planned["checkpoint_bytes"].get<double>(), bytes, 0.01));
  }
  // From a run, from a bare config.json, and from the tokenizer of a prepared dataset.
  const std::string borrowed = "--ranks 1 model=null model.init_from=";
  succeed("lockstep export run --merge-lora --output bare && rm bare/*.safetensors");
  EXPECT_EQ(plan(borrowed + "bare")["parameters"], plan("--ranks 1 model.hidden_size=256")["parameters"]);
  EXPECT_EQ(plan(borrowed + "run")["parameters"], plan(borrowed + "bare")["parameters"]);
  expect_refusal("lockstep plan a.yaml " + borrowed + "nowhere", "the config lacks its shape");
  EXPECT_EQ(succeed("lockstep prepare text.txt --output set && lockstep plan a.yaml --hardware host.yaml --ranks 1 "
                    "data.train=set >/dev/null")
                .err.find("warning"),
            std::string::npos);
  EXPECT_TRUE(contains(succeed("lockstep plan a.yaml --hardware host.yaml --ranks 1 data.train=absent").err,
                       "no data at hand tells the vocabulary"));
}

TEST_F(Planning, TheSearchsOverridesCanBePasted) {
  const std::string given =
      "parallel.pipeline=2 parallel.stage_layers=1,1 parallel.ddp_bucket_size=100 training.recompute=full "
      "training.recompute_num_layers=1 ";
  const nlohmann::json layouts = plan("--ranks 2 --search " + given)["layouts"];
  std::set<std::string> distinct;
  for (const nlohmann::json& layout : layouts) {
    std::string overrides = given;
    for (const std::string word : layout["overrides"]) overrides += word + " ";
    const nlohmann::json pasted = plan("--ranks 2 " + overrides);
    for (const char* name : {"layout", "step_seconds", "memory_max_allocated_mb"})
      EXPECT_EQ(pasted[name], layout[name]) << overrides;
    if (distinct.empty()) succeed(fmt::format("mpirun -np 2 {} {}", kTrain, overrides));
    distinct.insert(layout["layout"].dump());
  }
  EXPECT_EQ(distinct.size(), 10);  // data and context with four ZeRO stages each, tensor, and pipeline

  // A layout that is invalid for the ranks is an error, unless the search can offer another.
  expect_refusal("lockstep plan a.yaml --hardware host.yaml --ranks 3", "does not divide among 3");
  EXPECT_EQ(plan("--ranks 3 --search")["layout"]["pipeline"], 3);
  expect_refusal("lockstep plan a.yaml --hardware host.yaml --ranks 7 --search", "Nor has the search found");
  expect_refusal("mpirun -np 2 lockstep plan a.yaml --ranks 2", "plan runs alone");
  const std::string text =
      succeed("lockstep plan a.yaml --hardware host.yaml --ranks 2 model.hidden_size=65536 --search").out;
  for (const char* part : {"It does NOT fit", "Estimated time", "no layout of 2 ranks that fits"})
    EXPECT_TRUE(contains(text, part));
}

TEST_F(Planning, TheLocalProfileCanBeUsedAgain) {
  const nlohmann::json measured = plan("--ranks 2 --save-hardware mine.yaml", "a.yaml");
  EXPECT_TRUE(contains(measured["hardware"], "1 thread, as measured"));
  EXPECT_EQ(plan("--ranks 2", "a.yaml --hardware mine.yaml"), measured);
  EXPECT_FALSE(std::filesystem::exists(folder.path("run")));
}

TEST_F(Planning, TrainNamesALayoutThatWouldFit) {
  const std::string large = "data.seq_length=4096 training.global_batch_size=65536 training.micro_batch_size=65536 ";
  expect_refusal(kTrain + large + "model.num_layers=16", "This layout would fit: training.micro_batch_size=");
  expect_refusal(
      kTrain +
          "model.hidden_size=32768 model.num_attention_heads=64 model.num_layers=16 training.global_batch_size=256",
      "No layout of 1 rank was found that fits. ");
  if (LOCKSTEP_IS_SANITIZED != 0) return;  // ASan maps terabytes
  const std::string limited = "ulimit -v 1000000; " + kTrain +
                              "training.train_iters=1 training.global_batch_size=8192 "
                              "training.micro_batch_size=8192 model.num_layers=4 ";
  const std::string refusal = shell(limited).err;
  ASSERT_TRUE(contains(refusal, "would fit: "));
  succeed(limited + refusal.substr(refusal.find("would fit: ") + 11));
}

TEST_F(Planning, NamesTheAttentionPathAndHasNoCliffs) {
  const std::string llama = "'" + source_path("configs/llama3-8b.yaml") + "' --ranks 8";
  for (const char* length : {"32768", "65536", "131072"}) {
    const nlohmann::json result = plan(fmt::format("data.seq_length={} parallel.context=8", length), llama);
    EXPECT_GT(result["mfu"], 0.3) << length;
    EXPECT_EQ(result["attention_is_slow"], false);
  }
  EXPECT_EQ(plan("model.sliding_window=4096", llama)["attention"], "cuDNN, with a sliding window of 4096");
  EXPECT_EQ(plan("--ranks 1 --hardware a100", "'" + source_path("configs/lora.yaml") + "'")["attention"],
            "cuDNN, with packed documents");
  EXPECT_TRUE(contains(succeed("lockstep plan " + llama + " model.attention_dropout=0.1").out,
                       "attention   the SLOW portable kernels, because cuDNN's attention dropout"));
}

TEST_F(Planning, AMixtureIsTimedByItsActiveParametersAndSearchedOverExpertSizes) {
  const nlohmann::json result = plan("--ranks 16 --hardware h100 --search parallel.expert=1 parallel.zero_stage=0",
                                     "'" + source_path("configs/qwen3-30b-a3b.yaml") + "'");
  EXPECT_EQ(result["active_parameters"], 3'353'032'704);
  EXPECT_EQ(result["fits"], false);
  EXPECT_GT(result["mfu"], 0.05);  // not at the rate of an elementwise op
  EXPECT_TRUE(contains(result["layouts"][0].dump(), "parallel.expert="));
}

TEST_F(Planning, EveryShippedConfigFitsWhatItIsFor) {
  const std::map<std::string, std::pair<int, int64_t>> ranks_and_parameters = {
      {"gpt2-124m", {8, 124'439'808}},   {"llama3-70b", {256, 70'553'706'496}},
      {"llama3-8b", {8, 8'030'261'248}}, {"lora", {1, 134'515'008}},
      {"shakespeare", {1, 834'432}},     {"tiny", {2, 755'072}},
      {"speedrun", {1, 139'840}},        {"quickstart", {2, 582'976}},
      {"tiny-moe", {2, 2'233'728}},      {"qwen3-30b-a3b", {16, 30'532'122'624}}};
  size_t planned = 0;
  for (const auto& file : std::filesystem::directory_iterator(source_path("configs"))) {
    if (file.path().extension() != ".yaml") continue;
    const auto [ranks, parameters] = ranks_and_parameters.at(file.path().stem());
    for (const char* hardware : {"a100", "h100", "b200"}) {
      const nlohmann::json result =
          plan(fmt::format("--ranks {} --hardware {}", ranks, hardware), "'" + file.path().string() + "'");
      EXPECT_EQ(result["fits"], true) << file.path();
      EXPECT_EQ(result["parameters"], parameters) << file.path();
    }
    ++planned;
  }
  EXPECT_EQ(planned, ranks_and_parameters.size());
}

}  // namespace
}  // namespace lockstep::test
