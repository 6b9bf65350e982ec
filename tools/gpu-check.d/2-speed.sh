# shellcheck shell=bash disable=SC2154 # see gpu-check-run
# Part 2: how fast are the defaults, where does the time go, and would another switch be faster?

# Delayed FP8 scales start at 1, which loses most of the first step's gradients, and there are only a few steps.
delayed_lag=0.1

# note_target RESULT TOKENS_PER_SECOND: the targets are for one H100. Missing one is reported, and is no failure.
note_target() {
  [[ $gpu_name == *H100* && -n $2 ]] || return 0
  local outcome=MISSED
  if holds "$(speed_of "$1") >= $2"; then outcome=met; fi
  note "target $(rounded "$2") $outcome ($(calculate %.2f "$(speed_of "$1") / $2") ×)"
}

# headline WORKLOAD PRECISION [TARGET]
headline() {
  baseline "$1" "$2" --profile
  note_speed "$1-$2"
  note_target "$1-$2" "${3-}"
  if [[ $2 == fp8 ]]; then
    baseline "$1" bf16
    expect_close loss "$1-fp8.json" "$1-bf16.json" $delayed_lag
  fi
}

# The tokens are independent, so hiding earlier documents hardly changes the loss.
packed_documents() { variant "$1" bf16 0.03 "--mean-document-length=$(scaled 300 40)" --profile; }

tensorwise() {
  variant "$1" fp8 $delayed_lag fp8.recipe=tensorwise
  baseline "$1" bf16
  expect_close loss variant.json "$1-bf16.json" 0.03
}

bitwise() {
  baseline gpt2 bf16
  attention_path='the (SLOW )?portable' variant gpt2 bf16 0.02 run.bitwise=true --profile
}

# A token's four experts are together as wide as the dense model's MLP.
mixture() {
  variant gpt2 bf16 0.1 model.{num_experts=32,moe_router_topk=4} "model.ffn_hidden_size=$(scaled 768 8)" --profile
}

one_connection() {
  needs_several_gpus
  local layout=(run.precision=bf16 parallel.tensor=2 parallel.sequence_parallel=true
    "training.global_batch_size=$(scaled 32 2)")
  unset CUDA_DEVICE_MAX_CONNECTIONS
  ranks=2 measure connections qwen "${layout[@]}"
  CUDA_DEVICE_MAX_CONNECTIONS=1 ranks=2 measure variant qwen "${layout[@]}"
  note_speed variant
  note "$(calculate %.3f "$(speed_of variant) / $(speed_of connections)") × the default"
  expect_close loss variant.json connections.json 0
}

check "GPT-2 124M in bf16" 30 headline gpt2 bf16 550000
check "Qwen2.5-1.5B in bf16" 40 headline qwen bf16 59000
check "Qwen2.5-1.5B in FP8" 35 headline qwen fp8 73000
check "GPT-2 124M in FP8" 25 headline gpt2 fp8
check "GPT-2 124M, packed" 30 packed_documents gpt2
check "Qwen2.5-1.5B, packed" 40 packed_documents qwen
check "GPT-2 124M, run.bitwise=true" 40 bitwise
check "GPT-2 124M as a mixture of experts" 25 mixture

check "GPT-2 124M, run.deterministic_attention=false" 17 variant gpt2 bf16 0.02 run.deterministic_attention=false
check "Qwen2.5-1.5B, run.deterministic_attention=false" 26 variant qwen bf16 0.02 run.deterministic_attention=false
check "Qwen2.5-1.5B, fp8.recipe=tensorwise" 24 tensorwise qwen
check "Qwen2.5-1.5B, fp8.fast_accumulation=true" 24 variant qwen fp8 0.03 fp8.fast_accumulation=true
check "GPT-2 124M, run.gelu_epilogue=true" 17 variant gpt2 bf16 0.02 run.gelu_epilogue=true
check "GPT-2 124M, run.cuda_graphs=false" 17 variant gpt2 bf16 0 run.cuda_graphs=false
for algorithm in 1 2 3; do
  check "GPT-2 124M, run.matmul_algorithm=$algorithm" 17 variant gpt2 bf16 0.02 run.matmul_algorithm=$algorithm
  check "Qwen2.5-1.5B, run.matmul_algorithm=$algorithm" 27 variant qwen bf16 0.02 run.matmul_algorithm=$algorithm
done
check "Qwen2.5-1.5B on two tensor ranks, CUDA_DEVICE_MAX_CONNECTIONS=1" 40 one_connection
