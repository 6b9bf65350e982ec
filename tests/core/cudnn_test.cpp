// The real cuDNN, over a mock driver: it compiles the graphs that real steps need, and says what workspace they take.
#include <dlfcn.h>

#include <nlohmann/json.hpp>
#include <set>

#include "core/cuda/cudnn/tensors.h"
#include "core/gpu/limits.h"
#include "core/shape_backend.h"
#include "parallel/shape_world.h"
#include "tests/support/files.h"
#include "tests/support/rig.h"
#include "training/device/attention_path.h"
#include "training/plan/costs.h"
#include "training/plan/dry_run.h"

namespace lockstep::test {
namespace {

using namespace cuda;

struct CudnnCase {
  std::string name;
  std::string config;
  int ranks = 1;
  Overrides overrides;
  int architecture = 90;
  bool has_examples = false;

  friend std::ostream& operator<<(std::ostream& out, const CudnnCase& c) { return out << c.name; }
};

std::vector<CudnnCase> cudnn_cases() {
  const std::string packed = "data.reset_attention_mask=true";
  const std::string window = "model.sliding_window=4096";
  const Overrides long_context = {"data.seq_length=131072", "parallel.context=8"};
  const Overrides qwen_7b = {packed, "model.num_attention_heads=28", "model.num_key_value_heads=4",
                             "model.kv_channels=128"};
  const Overrides short_packed = {packed, "data.seq_length=512", "model.sliding_window=100"};
  return {{"gpt2", "gpt2-124m"},
          {"llama_8b", "llama3-8b", 8},
          {"llama_70b", "llama3-70b", 256},
          {"lora", "lora", 1, {"model.init_from=null"}, 90, true},
          {"packed", "llama3-8b", 8, {packed, "training.micro_batch_size=4"}},
          {"packed_with_seven_heads_a_group", "llama3-8b", 8, qwen_7b + Overrides{"data.seq_length=512"}},
          {"windowed_fp16", "llama3-8b", 8, {window, "run.precision=fp16"}},
          {"gemma2", "llama3-8b", 8,
           short_packed +
               Overrides{"model.attn_logit_softcapping=50", "model.kv_channels=256", "model.sliding_window=100"}},
          {"ampere_capped", "llama3-8b", 8, {"model.attn_logit_softcapping=50"}, 80},
          {"ampere_capped_packed", "llama3-8b", 8, short_packed + Overrides{"model.attn_logit_softcapping=50"}, 80},

          {"sm_120_capped", "llama3-8b", 8, short_packed + Overrides{"model.attn_logit_softcapping=50"}, 120},
          {"long", "llama3-8b", 8, long_context},
          {"not_deterministic", "llama3-8b", 8, short_packed + Overrides{"run.deterministic_attention=false"}},
          {"ampere_packed", "llama3-8b", 8, short_packed, 80},
          {"ampere_long", "llama3-8b", 8, long_context + Overrides{window}, 80},
          {"sm_120_packed", "llama3-8b", 8, short_packed, 120},
          {"sm_120_long", "llama3-8b", 8, long_context, 120},
          {"b200_packed", "llama3-8b", 8, short_packed, 100},
          {"b200_long", "llama3-8b", 8, long_context, 100}};
}

Config config_of(const CudnnCase& c) {
  const std::string yaml = read_bytes(source_path("configs/" + c.config + ".yaml"));
  const Overrides common = {"run.precision=bf16", "model.vocab_size=1024", "data.eod_token=0"};
  Config config = resolved_config(common + c.overrides, c.ranks, yaml);
  config.data.has_examples = c.has_examples;
  return config;
}

/// The first forward and the first backward pass of rank 0's real step.
std::vector<Op> attention_ops_of(const Config& config, int ranks) {
  std::map<size_t, Op> by_kind;
  ShapeBackend backend({.logit_chunk = kGpuLogitChunk}, [&](const Op& op) {
    if (attention_of(op) != nullptr) by_kind.try_emplace(op.index(), op);
    return int64_t{0};
  });
  ShapeWorld world({0, ranks}, [](int /*members*/) { return int64_t{0}; });
  DryRun(config, world, backend).step();
  return {by_kind.begin()->second, by_kind.rbegin()->second};
}

/// cuDNN's own description of an H100, changed where its choices depend on the architecture.
std::string device_json(int architecture) {
  nlohmann::json device = nlohmann::json::parse(read_bytes(fixture_path("cudnn_h100.json")));
  device.update(
      {{"memoryBusWidth", 5120}, {"oversizedSharedMemoryPerBlock", 0}, {"smCountOrigin", 0}});  // for later versions
  device["deviceVer"] = 10 * architecture;
  if (architecture != 90 && architecture != 100)
    device["maxSharedMemoryPerBlockOptin"] = architecture == 80 ? 166912 : 101376;
  return device.dump();
}

class RealCudnn : public testing::TestWithParam<CudnnCase> {};
INSTANTIATE_TEST_SUITE_P(Cudnn, RealCudnn, testing::ValuesIn(cudnn_cases()), testing::PrintToStringParamName());

TEST_P(RealCudnn, BuildsEveryGraphWithinThePlannedWorkspace) {
  // Whoever asks for libcuda.so.1 from now on gets this one, which has that name too.
  ASSERT_NE(dlopen(LOCKSTEP_MOCK_DRIVER, RTLD_NOW), nullptr) << dlerror();
  const CudnnCase& c = GetParam();
  const Config config = config_of(c);
  const Hardware hardware{.device = Device::cuda, .architecture = c.architecture};
  const CudnnSetting setting{c.architecture, static_cast<int>(cudnnGetVersion()), config.run.deterministic_attention};
  const std::vector<Op> passes = attention_ops_of(config, c.ranks);
  ASSERT_EQ(AttentionShape::of(passes.back()).heads, attention_shape(config).heads);

  for (const Op& op : passes) {
    const AttentionShape shape = AttentionShape::of(op);
    const AttentionTensors tensors = AttentionTensors::of(op);
    ASSERT_EQ(obstacle_to_cudnn(shape, setting), "");
    ASSERT_TRUE(tensors.is_aligned());
    const int64_t planned = planned_cudnn_bytes(shape, setting);
    int64_t most = 0;
    for (const AttentionShape& variant : cudnn_variants(shape)) {
      const CudnnCall call = plan_cudnn_call(variant, setting);
      AttentionGraph graph(tensors.graph_shape(call), c.architecture);
      graph.build_for(device_json(c.architecture));
      most = std::max(most, CudnnStaging(call).total() + graph.workspace_bytes());
    }
    EXPECT_LE(most, planned) << name_of(op);
    EXPECT_LE(planned, 2 * most + 2 * kMiB) << name_of(op);
    // A plan does not know the version, and the step's largest workspace is that of its backward pass.
    EXPECT_LE(most, OpCosts(config, hardware).gpu_workspace_bytes(passes.back())) << name_of(op);
  }
}

TEST(Cudnn, TheShapeOfAConfigIsThatOfItsStep) {
  for (const CudnnCase& c : cudnn_cases()) {
    const Config config = config_of(c);
    AttentionShape actual = AttentionShape::of(attention_ops_of(config, c.ranks).back());
    actual.longest_document = std::min(actual.longest_document, actual.seq_length);  // the dry run's are made up
    EXPECT_TRUE(actual == attention_shape(config)) << c;
  }
}

/// Whether the front end accepts what our rules send it, or would have accepted what they keep from it.
bool front_end_takes(const AttentionShape& shape, int architecture) {
  GraphShape graph{.call = plan_cudnn_call(shape, {architecture, static_cast<int>(cudnnGetVersion())})};
  graph.strides.fill(shape.heads * shape.head_size);
  try {
    const AttentionGraph validated(graph, architecture);
    return true;
  } catch (const std::runtime_error&) {
    return false;
  }
}

TEST(Cudnn, OurLimitsOnTheHeadSizeAreItsOwn) {
  for (const int architecture : {80, 89, 90, 100, 120}) {
    for (const int64_t size : {20, 40, 128, 136, 256}) {
      const AttentionShape shape{.backward = true, .seq_length = 200, .heads = 2, .kv_heads = 1, .head_size = size};
      EXPECT_EQ(obstacle_to_cudnn(shape, {architecture, static_cast<int>(cudnnGetVersion())}).empty(),
                front_end_takes(shape, architecture))
          << "sm_" << architecture << ", " << size;
    }
  }
}

constexpr AttentionShape kLlama8b{.backward = true, .seq_length = 8192, .heads = 32, .kv_heads = 8, .head_size = 128};

TEST(Cudnn, WhatItCannotDoHasAReason) {
  const auto obstacle_with = [](auto change) {
    AttentionShape shape = kLlama8b;
    change(shape);
    return obstacle_to_cudnn(shape, {});
  };
  EXPECT_TRUE(contains(obstacle_with([](AttentionShape& shape) { shape.dtype = DType::fp32; }), "fp32"));
  EXPECT_TRUE(contains(obstacle_with([](AttentionShape& shape) { shape.head_size = 20; }), "multiple of 8"));
  EXPECT_TRUE(contains(obstacle_with([](AttentionShape& shape) { shape.has_dropout = true; }), "dropout"));
}

TEST(Cudnn, TheBackwardPassIsCutToBoundItsWorkspace) {
  const CudnnCall gpt2 = plan_cudnn_call({true, DType::bf16, 64, 1024, 12, 12, 64}, {});
  EXPECT_EQ(std::pair(gpt2.entries, gpt2.heads), std::pair(32L, 12L));
  const CudnnCall llama = plan_cudnn_call(kLlama8b, {});
  EXPECT_EQ(std::tuple(llama.entries, llama.heads, llama.kv_heads), std::tuple(1, 8, 2));
}

TEST(Cudnn, ShortDocumentsGoIntoOneCall) {
  AttentionShape shape = kLlama8b;
  shape.longest_document = 512;
  const CudnnCall call = plan_cudnn_call(shape, {});
  EXPECT_EQ(std::pair(call.length, call.heads), std::pair(512L, 32L));
  EXPECT_GE(call.entries, 32);
  shape.longest_document = 513;
  EXPECT_EQ(plan_cudnn_call(shape, {}).length, 1024);
}

TEST(Cudnn, EveryDocumentLengthTakesAGraphThatWasBuiltAtStart) {
  for (const int64_t length : {128, 512, 600, 1024, 3000}) {
    AttentionShape shape = kLlama8b;
    shape.seq_length = shape.longest_document = length;
    std::set<CudnnCall> built;
    for (const AttentionShape& variant : cudnn_variants(shape))
      EXPECT_TRUE(built.insert(plan_cudnn_call(variant, {})).second);
    for (shape.longest_document = 1; shape.longest_document <= length; ++shape.longest_document) {
      const CudnnCall call = plan_cudnn_call(shape, {});
      ASSERT_TRUE(built.contains(call) && call.length >= shape.longest_document) << shape.longest_document;
    }
  }
}

TEST(Cudnn, OnlyALongBackwardPassWithoutAnOrderedKernelGivesUpDeterminism) {
  using enum CudnnCall::Pass;
  AttentionShape shape = kLlama8b;
  shape.seq_length = 32768;
  EXPECT_EQ(plan_cudnn_call(shape, {90, 91900}).pass, backward_quadratic);
  shape.seq_length = 32896;
  EXPECT_EQ(plan_cudnn_call(shape, {90, 92500}).pass, backward_ordered);
  EXPECT_EQ(plan_cudnn_call(shape, {100, 91900}).pass, backward_ordered);
  EXPECT_EQ(plan_cudnn_call(shape, {90, 91900}).pass, backward_atomic);
  EXPECT_EQ(plan_cudnn_call(shape, {80, 92500}).pass, backward_atomic);
  EXPECT_TRUE(contains(attention_path({}, shape, CudnnSetting{90, 91900}).description,
                       "not deterministic, which at this length takes cuDNN 9.25"));
}

}  // namespace
}  // namespace lockstep::test
