// The digests of small bitwise trainings. Every machine that runs the tests thereby checks that its processor, compiler
// and C library give the bits of all the others. A change to any kernel's arithmetic changes them: see docs/bitwise.md.
#include "training/checkpoint/digest.h"
#include "core/cpu/cpu_backend.h"
#include "core/cpu/instructions.h"
#include "tests/support/rig.h"

namespace lockstep::test {
namespace {

/// The digest after three steps, and the last step's loss and norms.
std::string train_bitwise(const Overrides& overrides) {
  // Rows that end inside a vector, two tiles of attention, and logits that are summed in two segments.
  const Overrides model = {"run.bitwise=true",
                           "model.num_layers=2",
                           "model.hidden_size=44",
                           "model.num_attention_heads=4",
                           "model.kv_channels=22",
                           "model.vocab_size=1100",
                           "data.seq_length=76",
                           "training.global_batch_size=2",
                           "optimizer.lr_decay_style=cosine",
                           "optimizer.weight_decay=0.1",
                           "model.hidden_dropout=0.1",
                           "model.attention_dropout=0.1"};
  Rig rig(model + overrides, nullptr, make_cpu_backend(2));
  StepResult result;
  for (int64_t step = 1; step <= 3; ++step) result = rig.step(step);
  return fmt::format("{} {} {} {}", checksum_state(rig.trainer(), rig.world()).digest(), result.loss, result.grad_norm,
                     result.param_norm);
}

/// Expects one result from every instruction set that has a fused multiply-add, and multiplies in fp32.
void expect_everywhere(const Overrides& overrides, const std::string& expected) {
  int sets = 0;
  for (const cpu::InstructionSet& set : cpu::instruction_sets()) {
    if (set.name != "AVX2" && set.name != "AVX512" && set.name != "AMX_BF16" && set.name != "NEON") continue;
    cpu::choose_instruction_set(set.name);
    EXPECT_EQ(train_bitwise(overrides), expected) << set.name;

    ++sets;
  }
  if (sets == 0) GTEST_SKIP() << "this processor has no fused multiply-add";
}

TEST(AcrossProcessors, ALlamaInFp32) {
  expect_everywhere({"model.qk_layernorm=true", "model.sliding_window=50", "model.rope_scaling_factor=2"}, "D1");
}

TEST(AcrossProcessors, AGpt2InFp32) { expect_everywhere({"model.family=gpt2", "optimizer.clip_norm_type=3"}, "D2"); }

/// Scores this far apart make probabilities and gradients subnormal, which x86 and Arm would flush differently.
TEST(AcrossProcessors, SubnormalsInFp32) {
  expect_everywhere({"model.init_method_std=3", "model.squared_relu=true"}, "D3");
}

TEST(AcrossProcessors, SixteenBitsAndFp8) {
  expect_everywhere({"run.precision=bf16"}, "D4");
  expect_everywhere({"run.precision=fp16", "optimizer.initial_loss_scale=256"}, "D5");
  expect_everywhere({"run.precision=fp8"}, "D6");
}

}  // namespace

}  // namespace lockstep::test
