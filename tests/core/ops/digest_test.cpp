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
    if (!set.has_fused_multiply_add() || set.bf16_terms != cpu::Terms::floats) continue;
    cpu::choose_instruction_set(set.name);
    EXPECT_EQ(train_bitwise(overrides), expected) << set.name;

    ++sets;
  }
  if (sets == 0) GTEST_SKIP() << "this processor has no fused multiply-add";
}

TEST(AcrossProcessors, ALlamaInFp32) {
  expect_everywhere({"model.qk_layernorm=true", "model.sliding_window=50", "model.rope_scaling_factor=2"},
                    "d9d2ed021f6d86cd 7.840187427244689 2.858876376512408 70.98906799450951");
}

TEST(AcrossProcessors, AGpt2InFp32) {
  expect_everywhere({"model.family=gpt2", "optimizer.clip_norm_type=3"},
                    "d2365d8c2c50071c 7.858669767254277 0.49145705519569327 55.66529539074648");
}

/// Scores this far apart make probabilities and gradients subnormal, which x86 and Arm would flush differently.
TEST(AcrossProcessors, SubnormalsInFp32) {
  expect_everywhere({"model.init_method_std=3", "model.squared_relu=true"},
                    "f5c98d8081d19564 64.16201269940326 201.84008478071007 1030.3626931197086");
}

TEST(AcrossProcessors, SixteenBitsAndFp8) {
  expect_everywhere({"run.precision=bf16"}, "11f98e35e1f61ff6 7.752868128450293 3.3191811493476573 70.2028984994031");
  expect_everywhere({"run.precision=fp16", "optimizer.initial_loss_scale=256"},
                    "332ef1c518dbf124 7.756166555379567 3.3046431405814256 70.20366240992502");
  expect_everywhere({"run.precision=fp8"}, "75f5dd601cc7fa47 7.808769304501383 3.349643486538746 70.2056420143303");
}

}  // namespace

}  // namespace lockstep::test
