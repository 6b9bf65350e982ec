# shellcheck shell=bash disable=SC2154 # see gpu-check-run
# Part 1: does this GPU compute what the CPU and the float64 references do, on the fast paths?

halfway=run.exit_interval=$(scaled 6 2)
experts=(model.num_experts=4 model.moe_router_topk=2)

expect_a_resume() { grep -q 'resumed from step' "$1/train.log" || fail "$1 did not resume"; }

stopped_and_resumed() {
  train_text cuda resumed "$halfway"
  train_text cuda resumed
  expect_a_resume resumed
  train_text cpu cpu
  expect_the_same_training resumed cpu 0.01
}

# op_suite FILTER [WRAPPER...]: without the tests that cannot run here, since any that skips itself is a failure.
op_suite() {
  local left_out=''
  if ((architecture < 89)); then left_out+=':*Fp8*'; fi
  if ((gpu_mib < 20000)) || $small; then left_out+=':*.ARowPastTwoToThe31Elements*'; fi
  if [[ -n ${LOCKSTEP_NO_POOL-} ]]; then left_out+=':*IsPlannedExactly*'; fi # the plan is of the pool
  if $small; then left_out+=':*.WholeModels*'; fi # which takes longer on the emulator than all the others
  tests "${@:2}" op_tests "--gtest_filter=$1${left_out/#:/-}"
}

# graphs_change_no_bit NAME [OVERRIDE...]
graphs_change_no_bit() {
  train_text cuda "$1-replayed" "${@:2}"
  train_text cuda "$1-launched" "${@:2}" run.cuda_graphs=false
  expect_the_same_bits "$1-replayed" "$1-launched"
}

# A graph is replayed only for as many documents as it was captured with, so all have 64 tokens, their last included.
packed_graphs_change_no_bit() {
  tr -cd '[:print:]' <text.txt | head -c 200000 | fold --width 63 | sed '$d' >documents.txt
  graphs_change_no_bit packed data.train=documents.txt 'data.separator=\n' data.reset_{attention_mask,position_ids}=true
}

# real_shape HIDDEN HEADS KV_HEADS FFN [OVERRIDE | --OPTION=VALUE]...: two layers of it. The job's own proof compares
# cuDNN with the portable kernels at this shape, and the benchmark fails on a loss that is not finite.
real_shape() {
  local shrink=()
  if $small; then # the groups of heads keep their size
    shrink=("${small_shape[@]}" "${small_batch[@]}" "model.num_attention_heads=$(($2 / $3))" model.vocab_size=128
      training.global_batch_size=1 training.micro_batch_size=1 training.train_iters=1)
  fi
  gpu_job lockstep bench llama-long run.device=cuda run.precision=bf16 model.num_layers=2 "model.hidden_size=$1" \
    "model.num_attention_heads=$2" "model.num_key_value_heads=$3" model.kv_channels=128 "model.ffn_hidden_size=$4" \
    data.seq_length=8192 training.global_batch_size=2 training.micro_batch_size=2 training.train_iters=2 "${@:5}" \
    "${shrink[@]}"
}

# The buffers grow with the ramps, and are released under graphs that were captured before.
ramps_and_a_resume() {
  local ramps=("data.seq_length=$(scaled 256 136)" "training.rampup_batch_size=$(scaled 2,2,16 1,1,3)"
    "training.seq_length_warmup=$(scaled 128,128,4 128,8,2)")
  train_text cuda ramps-unbroken "${ramps[@]}"
  train_text cuda ramps-resumed "${ramps[@]}" "$halfway"
  train_text cuda ramps-resumed "${ramps[@]}"
  expect_a_resume ramps-resumed
  expect_the_same_bits ramps-resumed ramps-unbroken
}

# One rank against four, and a replay on a third layout. The ranks share GPUs if they must.
bitwise_layouts() {
  # shellcheck disable=SC2034 # gpu_job reads attention_path
  local attention_path='the (SLOW )?portable' mode=(run.bitwise=true run.share_gpus=true)
  train_text cuda bitwise "${mode[@]}"
  ranks=4 train_text cuda bitwise-split "${mode[@]}" parallel.{tensor=2,sequence_parallel=true,zero_stage=2}
  grep -q 'shards with the whole bit for bit' output || fail "the job did not prove run.bitwise"
  expect_the_same_bits bitwise bitwise-split
  run "${mpirun[@]}" -np 2 lockstep verify bitwise --replay parallel.context=2
}

expert_ranks() {
  # shellcheck disable=SC2034 # gpu_job reads attention_path
  local attention_path='the (SLOW )?portable' mode=(run.bitwise=true run.share_gpus=true "${experts[@]}")
  train_text cuda experts "${mode[@]}"
  ranks=2 train_text cuda experts-split "${mode[@]}" parallel.expert=2
  expect_the_same_bits experts experts-split
}

# trains_as_the_cpu NAME TOLERANCE OVERRIDE...
trains_as_the_cpu() {
  if [[ $* == *fp8* ]]; then needs_fp8; fi
  train_text cuda "$1" "${@:3}"
  train_text cpu "$1-cpu" "${@:3}"
  expect_the_same_training "$1" "$1-cpu" "$2"
}

latent_attention() {
  trains_as_the_cpu deepseek 0.01 model.family=deepseek_v3 "${experts[@]}" model.{num_key_value_heads,kv_channels}=null \
    model.{q,kv}_lora_rank=32 model.{qk,qk_pos_emb,v}_head_dim="$(scaled 32 8)" model.moe_router_bias_update_rate=0.001
}

# configs/lora.yaml on a base that is trained here. Each line of the text is an example, to be completed from its start.
lora_example() {
  local device
  [[ -d cpu/checkpoints ]] || train_text cpu cpu
  tr -cd "[:alnum:] .,;:'\n-" <text.txt | cut -c -100 | awk 'length > 20 && ++examples <= 1000 {
    printf "{\"prompt\": \"%s\", \"completion\": \"%s\"}\n", substr($0, 1, 10), substr($0, 11) }' >examples.jsonl
  for device in cuda cpu; do
    train_on $device lora-$device "$here/configs/lora.yaml" model=null model.init_from=cpu data.train=examples.jsonl \
      run.precision=bf16 monitoring.log_interval=1 "training.train_iters=$(scaled 20 4)"
  done
  expect_the_same_training lora-cuda lora-cpu 0.01
}

# sanitized TOOL FILTER: with an allocation for each buffer, because an overrun inside the pool is invisible.
sanitized() {
  command -v compute-sanitizer >/dev/null || not_run "compute-sanitizer, which comes with the CUDA Toolkit, is missing"
  # The libraries try calls that may fail, and Lockstep checks its own.
  (LOCKSTEP_NO_POOL=1 op_suite "$2" compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no) && return
  if grep -q 'Device not supported' output; then not_run "compute-sanitizer cannot attach to this GPU"; fi
  exit 1
}

documents=--mean-document-length=$(scaled 600 40)
check "text, stopped and resumed, against the CPU" 30 stopped_and_resumed
check "the op suite" 85 op_suite "$(scaled '*/cuda_*' '*/cuda_cudnn_bf16:*.Activations*/cuda_*')"
check "graphs on and off" 20 graphs_change_no_bit dense
check "graphs on and off, packed" 20 packed_graphs_change_no_bit
check "Llama 3 8B's shape, packed at 8,192" 20 real_shape 4096 32 8 14336 "$documents"
check "Qwen2.5-7B's shape, packed at 8,192" 20 real_shape 3584 28 4 18944 model.add_qkv_bias=true "$documents"
check "Llama 3.2 3B's shape, in documents of 8,192" 20 real_shape 3072 24 8 8192 --document-length=8192
check "Mistral 7B's shape, with its sliding window" 20 real_shape 4096 32 8 14336 "model.sliding_window=$(scaled 4096 48)"
check "Gemma 2 27B's shape, with its soft cap, packed" 15 real_shape 4608 32 16 36864 model.family=gemma2 \
  model.attn_logit_softcapping=50 model.window_attn_skip_freq=2 "model.sliding_window=$(scaled 4096 48)" "$documents"
check "128k tokens, with the heads of one of Llama 3 8B's eight context ranks" 25 real_shape 512 4 1 1792 \
  data.seq_length=131072 training.global_batch_size=1 training.micro_batch_size=1
check "ramps, a save and a resume, against an unbroken run" 25 ramps_and_a_resume
check "the LoRA example, against the CPU" 20 lora_example
check "FP8 with delayed scaling, against the CPU" 15 trains_as_the_cpu delayed 0.03 run.precision=fp8
check "FP8 with tensorwise scaling, against the CPU" 15 trains_as_the_cpu tensorwise 0.03 run.precision=fp8 \
  fp8.recipe=tensorwise
check "fp16, against the CPU" 15 trains_as_the_cpu fp16 0.01 run.precision=fp16 optimizer.initial_loss_scale=1024
check "Gemma 2, against the CPU" 10 trains_as_the_cpu gemma 0.01 model.family=gemma2 model.attn_logit_softcapping=2 \
  model.final_logit_softcapping=5 model.sliding_window=48 model.window_attn_skip_freq=2
check "GPT-NeoX, against the CPU" 10 trains_as_the_cpu neox 0.01 model.family=gpt_neox
check "OLMo 3 with YaRN, against the CPU" 10 trains_as_the_cpu olmo 0.01 model.family=olmo3 model.rope_type=yarn \
  model.rope_scaling_factor=4 model.rope_original_length=64 model.rotary_base_local=100 model.sliding_window=48 \
  model.window_attn_skip_freq=2
check "gpt-oss with Muon and a z-loss, against the CPU" 10 trains_as_the_cpu oss 0.01 model.family=gpt_oss \
  "${experts[@]}" optimizer.type=muon training.logit_z_loss=1e-4
check "DeepSeek-V3, against the CPU" 10 latent_attention
check "run.bitwise, on three layouts" 30 bitwise_layouts
check "run.bitwise, on two expert ranks" 15 expert_ranks
check "compute-sanitizer's memcheck" 60 sanitized memcheck '*/cuda_bf16:*.AttentionForwardAndBackward/cuda_cudnn_bf16'
with_shared_memory=$(printf '*%s*/cuda_bf16:' Attention Norm Entropy UpdateWeights Embed QuantizePads SumRows Activation Bitwise \
  FixedPoint ExactSums Experts KlDivergence Predictions)
check "compute-sanitizer's racecheck" 45 sanitized racecheck "${with_shared_memory%:}"
