# shellcheck shell=bash disable=SC2154,SC2034 # gpu-check-run and the parts share variables with this
# What the cases are made of: test programs, trainings and benchmarks, and comparisons of their results.

# At the small scale these follow every job's own overrides. 128 tokens are the fewest that cuDNN is given.
small_shape=(model.num_layers=1 model.hidden_size=32 model.num_attention_heads=2 model.num_key_value_heads=1
  model.kv_channels=16 model.ffn_hidden_size=32)
small_batch=(data.seq_length=128 training.global_batch_size=2)

# values KEY FILE: the key's value in each line of JSON that has it.
values() { sed -n "s/.*[{, ]\"$1\": \?\([^,}]*\).*/\1/p" "$2"; }
calculate() { awk "BEGIN { printf \"$1\", $2 }"; }
holds() { awk "BEGIN { exit !($1) }"; }

# expect_close KEY FILE REFERENCE_FILE TOLERANCE: line by line, as a share of the reference.
expect_close() {
  local worst
  worst=$(paste <(values "$1" "$2") <(values "$1" "$3") | awk '
    NF != 2 || $1 !~ /^[0-9]/ || $2 !~ /^[0-9]/ { broken = 1; exit }
    { error = ($1 - $2) / $2; if (error < 0) error = -error; if (error > worst) worst = error }
    END { if (broken || NR == 0) exit 1; printf "%.2g", worst }') || fail "a $1 is missing or not finite in $2 or $3"
  holds "$worst <= $4" || fail "$1 differs from that of ${3%%[/.]*} by $worst, and may by $4"
  note "$1 within $worst"
}

# ---- Test programs

# tests COMMAND...: a GoogleTest program. A test that is skipped has checked nothing.
tests() {
  run "$@" --gtest_color=no
  if grep -q '^\[  SKIPPED \]' output; then fail "skipped $(grep -m1 -oP '^\[  SKIPPED \] \K\S+\.\S+' output)"; fi
  grep -q '^\[       OK \]' output || fail "no test ran"
  note "tests: $(grep -c '^\[       OK \]' output)"
}

# ---- Jobs

# gpu_job COMMAND...: it must have proved its GPU, and have cuDNN's attention unless attention_path names another.
gpu_job() {
  run "$@"
  grep -qE '(^| )proof: ' output || fail "the job did not prove its GPU"
  grep -qE "(^| )attention: ${attention_path-cuDNN}" output || fail "the attention is not ${attention_path-cuDNN}'s"
}

# train_on DEVICE FOLDER CONFIG [OVERRIDE...]: on the check's text, unless the overrides name other data. It runs on
# `ranks` ranks, if that is set.
train_on() {
  local command=(lockstep train "$3" "run.device=$1" "run.dir=$2" data.train=text.txt "${@:4}")
  if ((${ranks-1} > 1)); then command=("${mpirun[@]}" -np "$ranks" "${command[@]}"); fi
  if [[ $1 == cuda ]]; then gpu_job "${command[@]}"; else run "${command[@]}"; fi
}

# train_text DEVICE FOLDER [OVERRIDE...]: the small Llama of text.yaml.
train_text() {
  local shrink=()
  if $small; then shrink=("${small_shape[@]}" "${small_batch[@]}" training.{micro_batch_size=1,train_iters=4}); fi
  train_on "$1" "$2" "$here/gpu-check.d/text.yaml" "${shrink[@]}" "${@:3}"
}

# expect_the_same_training FOLDER REFERENCE_FOLDER TOLERANCE: of the losses. Adam hides a gradient that is off by a
# factor, so the first step's norm is compared too; later ones amplify rounding.
expect_the_same_training() {
  expect_close loss "$1/metrics.jsonl" "$2/metrics.jsonl" "$3"
  head -1 "$1/metrics.jsonl" >"$1/first.jsonl"
  head -1 "$2/metrics.jsonl" >"$2/first.jsonl"
  expect_close grad_norm "$1/first.jsonl" "$2/first.jsonl" "$(calculate %g "3 * $3")"
}

# expect_the_same_bits FOLDER FOLDER: in each step's metrics, and in the last checkpoint's weights and moments.
expect_the_same_bits() {
  if grep -q 'not deterministic' "$1/train.log"; then
    note "cuDNN does not repeat its backward pass here, so bits cannot be compared"
    expect_the_same_training "$1" "$2" 0.01
    return
  fi
  local folder key
  for folder in "$1" "$2"; do
    for key in step loss grad_norm param_norm consumed_tokens valid_loss; do
      values $key "$folder/metrics.jsonl" | sed "s/^/$key /"
    done >"$folder/bits"
    LD_LIBRARY_PATH=$library_path lockstep inspect "$folder" | sed -n '/^kind/,$p' >>"$folder/bits"
    grep -q '^weights' "$folder/bits" || fail "$folder has no checkpoint that opens"
  done
  diff "$1/bits" "$2/bits" || fail "$1 and $2 differ"
  note "the same bits"
}

# ---- Benchmarks

# use_workload NAME: sets workload to the arguments of `lockstep bench`.
use_workload() {
  case $1 in
    gpt2) workload=(gpt2-124m data.seq_length=1024 training.global_batch_size=512 training.train_iters=5) ;;
    qwen) workload=(qwen2.5-1.5b training.global_batch_size=128 training.train_iters=3) ;;
  esac
  if $small; then workload+=("${small_shape[@]}" "${small_batch[@]}" model.vocab_size=128 training.train_iters=1); fi
}

# choose_microbatch RANKS [OVERRIDE...]: sets microbatch to the largest that `plan` fits into the GPU's free memory,
# of up to 64 samples, beyond which nothing is gained. It leaves the workload's config in workload.yaml.
choose_microbatch() {
  local plan
  local -x LD_LIBRARY_PATH=$library_path
  lockstep bench "${workload[@]}" --print-config >workload.yaml || fail "the workload is refused"
  for ((microbatch = $(scaled "${largest_microbatch-64}" 1); microbatch > 0; microbatch /= 2)); do
    plan=$(lockstep plan workload.yaml --ranks "$1" --hardware h100 --json "${@:2}" \
      training.micro_batch_size=$microbatch 2>&1) || continue # it does not divide the batch
    if holds "$(values memory_needed_mb - <<<"$plan") + 3072 < $gpu_mib"; then return; fi
  done
  [[ $plan == *memory_needed_mb* ]] || fail "plan refuses the job: $plan"
  not_run "it does not fit into $gpu_mib MiB"
}

# measure RESULT WORKLOAD [OVERRIDE | --OPTION=VALUE]...: leaves the benchmark's line of JSON in RESULT.json. It runs on
# `ranks` GPUs, if that is set.
measure() {
  local argument overrides=() launch=()
  use_workload "$2"
  for argument in "${@:3}"; do
    if [[ $argument != --* ]]; then overrides+=("$argument"); fi
  done
  choose_microbatch "${ranks-1}" "${overrides[@]}"
  if ((${ranks-1} > 1)); then launch=("${mpirun[@]}" -np "$ranks"); fi
  gpu_job "${launch[@]}" lockstep bench "${workload[@]}" --json run.device=cuda \
    training.micro_batch_size=$microbatch "${@:3}"
  grep '^{"workload"' output >"$1.json"
}

speed_of() { values tokens_per_sec "$1.json"; }
# rounded NUMBER: with commas between the thousands.
rounded() { calculate %.0f "$1" | sed -E ':again; s/([0-9])([0-9]{3})(,|$)/\1,\2\3/; t again'; }
note_speed() {
  local mfu
  note "$(rounded "$(speed_of "$1")") tokens/s"
  mfu=$(values mfu "$1.json")
  if [[ $mfu == [0-9]* ]]; then note "MFU $(calculate %.1f "100 * $mfu")%"; fi # not every GPU's peak is known
}

# baseline WORKLOAD PRECISION [--OPTION...]: makes WORKLOAD-PRECISION.json, unless an earlier case has.
baseline() {
  if [[ $2 == fp8 ]]; then needs_fp8; fi
  [[ -f $1-$2.json ]] || ranks=1 measure "$1-$2" "$1" "run.precision=$2" "${@:3}"
}

# variant WORKLOAD PRECISION TOLERANCE OVERRIDE...: its speed against the baseline's, whose loss it must reach.
variant() {
  baseline "$1" "$2"
  measure variant "$1" "run.precision=$2" "${@:4}"
  note_speed variant
  note "$(calculate %.3f "$(speed_of variant) / $(speed_of "$1-$2")") × the default on one GPU"
  expect_close loss variant.json "$1-$2.json" "$3"
}
