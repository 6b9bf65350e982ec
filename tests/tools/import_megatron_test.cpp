#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

TEST_F(ProgramTest, ALaunchScriptBecomesAConfigThatTrainsAndIsNeverRun) {
  folder.write("launch.sh", R"sh(#!/bin/bash
touch ran
TP=${TP:-2} WIDTH=16
MODEL=(--num-layers 2 --hidden-size $((WIDTH * 2)) # --swiglu
       --num-attention-heads 4 --group-query-attention --num-query-groups 2)
MODEL+=(--position-embedding-type rope --window-size 7,0 --mtp-num-layers 1
        --num-experts 8 --moe-aux-loss-coeff 1e-2 --moe-input-jitter-eps 0.1)
DATA="--data-path 3 ids 1 more --split 9,1,0 --vocab-size 257 --tokenizer-type NullTokenizer --seq-length 16"
if [ -n "$FAST" ]; then DATA="$DATA --fp16"; fi
torchrun --nproc_per_node 8 pretrain_gpt.py "${MODEL[@]}" $DATA --tensor-model-parallel-size $TP \
  --global-batch-size=4 --train-samples 12 --lr 1e-3 --lr-warmup-samples 8 --use-flash-attn --save `touch ran`
)sh");
  const Outcome imported = succeed("TP=4 lockstep import-megatron launch.sh | tee b.yaml && test ! -e ran");
  for (const char* line :
       {"family: gpt2", "hidden_size: 32", "num_key_value_heads: 2", "sliding_window: 8", "num_experts: 8",
        "tensor: 2\n", "hidden_dropout: 0.1", "lr_warmup_iters: 2", R"({path: "ids", weight: 3})", "precision: fp32"})
    EXPECT_TRUE(contains(imported.out, line));
  EXPECT_FALSE(contains(imported.out, "swiglu"));
  for (const char* left : {"--mtp-num-layers 1: Lockstep has no", "0.1: Lockstep's routers have no jitter",
                           "is always seq_aux_loss", "--fp16: it is in a branch", "--save `touch ran`: only running"})
    EXPECT_TRUE(contains(imported.err, left));

  succeed("lockstep prepare text.txt --output ids && lockstep prepare a.yaml launch.sh --output more");
  EXPECT_TRUE(
      contains(succeed("mpirun -np 2 lockstep train b.yaml run.dir=run run.device=cpu").out, "finished 3 steps"));
  expect_refusal("lockstep import-megatron text.txt", "none of Megatron-LM's flags");
}

TEST_F(ProgramTest, ImportMegatronFollowsChainsRedirectionsAndQuotedFlags) {
  folder.write("launch.sh", R"sh(LR=1e-4 SEED=1 LAYERS=2
[ "$BIG" ] && LR=9e-4
true || { echo; SEED=2; }
ARGS=("--num-layers $LAYERS" '--hidden-size 8')
cd /somewhere && python pretrain_gpt.py ${ARGS[@]} --lr $LR --seed $SEED --data-path a_b 2>&1 >log --save run 2> err | tee x
)sh");
  const Outcome imported = succeed("lockstep import-megatron launch.sh");
  for (const char* line : {"num_layers: 2\n", "hidden_size: 8\n", "train: \"a_b\"\n", "dir: \"run\"\n"})
    EXPECT_TRUE(contains(imported.out, line));
  for (const char* left : {"--lr 9e-4: a branch", "--seed 2: a branch"}) EXPECT_TRUE(contains(imported.err, left));
}

TEST_F(ProgramTest, AMegatronFlagGetsItsKeyAsTheHint) {
  for (const char* given : {"parallel.tensor_model_parallel_size=2", "tensor-model-parallel-size=2",
                            "--tensor-model-parallel-size 2", "--tensor-model-parallel-size=2"})
    expect_refusal(kTrain + given, "is parallel.tensor here");
}

}  // namespace
}  // namespace lockstep::test
