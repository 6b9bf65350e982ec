// Google Benchmark cases for the CPU's hot kernels, at the workloads' shapes. LOCKSTEP_CPU_ISA and OMP_NUM_THREADS
// apply.
//
//   build/kernel_benchmarks --benchmark_filter=gemm --benchmark_repetitions=9 --benchmark_enable_random_interleaving
#include <benchmark/benchmark.h>

#include <array>
#include <cstdio>
#include <deque>

#include "core/cpu/cpu_backend.h"
#include "core/cpu/instructions.h"
#include "core/cpu/onednn.h"
#include "core/cpu/threads.h"

namespace lockstep {
namespace {

/// A back end and the operands of one case, whose first argument is 0 for fp32 and 1 for bf16.
class Bench {
 public:
  explicit Bench(benchmark::State& state) : state_(state), dtype_(state.range(0) == 0 ? DType::fp32 : DType::bf16) {}

  Tensor zeros(int64_t rows, int64_t cols, DType dtype) {
    return buffers_.emplace_back(backend_->zeros({"operand"}, dtype, rows, cols));
  }
  Tensor random(int64_t rows, int64_t cols) { return random(rows, cols, dtype_); }
  /// A random tensor that repeats one drawn row at shifted offsets, because drawing is slow.
  Tensor random(int64_t rows, int64_t cols, DType dtype) {
    const Tensor drawn = zeros(1, cols + 64, DType::fp32);
    backend_->run(ops::FillNormal{.out = drawn, .key = {buffers_.size()}, .deviation = 1});
    const Tensor tensor = zeros(rows, cols, dtype);
    for (int64_t row = 0; row < rows; ++row)
      backend_->run(ops::Convert{drawn.slice_cols(row % 64, cols), tensor.slice_rows(row, 1)});
    return tensor;
  }
  Backend& backend() { return *backend_; }

  void time(const Op& op) {
    while (state_.KeepRunning()) backend_->run(op);
  }
  void count_flops(int64_t flops) {
    state_.counters["FLOP"] = {static_cast<double>(flops), benchmark::Counter::kIsIterationInvariantRate};
  }
  void count_bytes(int64_t bytes) { state_.SetBytesProcessed(state_.iterations() * bytes); }

 private:
  benchmark::State& state_;
  DType dtype_;
  std::unique_ptr<Backend> backend_ = make_cpu_backend(cpu::thread_count());
  std::deque<Buffer> buffers_;
};

/// One of a linear layer's three GEMMs: forward, input gradient or weight gradient. x is `[tokens, inputs]`, y is
/// `[tokens, outputs]` and the weight is `[outputs, inputs]`.
ops::Matmul linear_gemm(Bench& bench, const benchmark::State& state) {
  const auto [tokens, outputs, inputs] = std::array{state.range(2), state.range(3), state.range(4)};
  bench.count_flops(2 * tokens * outputs * inputs);
  const Tensor x = bench.random(tokens, inputs);
  const Tensor y = bench.random(tokens, outputs);
  if (state.range(1) == 0) return {.a = x, .b = bench.random(outputs, inputs), .out = y, .transpose_b = true};
  if (state.range(1) == 1) return {.a = y, .b = bench.random(outputs, inputs), .out = x};
  return {.a = y, .b = x, .out = bench.zeros(outputs, inputs, DType::fp32), .transpose_a = true, .accumulate = true};
}

void lockstep_gemm(benchmark::State& state) {
  Bench bench(state);
  bench.time(linear_gemm(bench, state));
}

void onednn_gemm(benchmark::State& state) {
  Bench bench(state);
  const ops::Matmul op = linear_gemm(bench, state);
  cpu::OneDnnGemms library;
  const std::optional<int64_t> bytes = library.workspace_bytes(op);
  if (!bytes) return state.SkipWithError("oneDNN has no kernel for it on this processor");
  const Tensor workspace = bench.zeros(1, *bytes, DType::byte);
  while (state.KeepRunning()) library.run(op, workspace);
}

void attention(benchmark::State& state) {
  Bench bench(state);
  const auto [sequences, length, heads, kv_heads] =
      std::array{state.range(2), state.range(3), state.range(4), state.range(5)};
  constexpr int64_t kHead = 64;
  const auto for_heads = [&](int64_t count) { return bench.random(sequences * length, count * kHead); };
  const ops::Attention forward{.q = for_heads(heads),
                               .k = for_heads(kv_heads),
                               .v = for_heads(kv_heads),
                               .first_visible = bench.zeros(1, sequences * length, DType::int32),
                               .out = for_heads(heads),
                               .lse = bench.zeros(sequences * length, heads, DType::fp32),
                               .seq_length = length,
                               .head_size = kHead};
  const bool is_backward = state.range(1) == 1;
  bench.count_flops((is_backward ? 5 : 2) * sequences * heads * length * length * kHead);
  if (!is_backward) return bench.time(forward);
  bench.backend().run(forward);
  bench.time(
      ops::AttentionBackward{forward, for_heads(heads), for_heads(heads), for_heads(kv_heads), for_heads(kv_heads)});
}

void norm(benchmark::State& state) {
  Bench bench(state);
  const ops::Norm op{.x = bench.random(1024, 768),
                     .gain = bench.random(1, 768),
                     .out = bench.random(1024, 768),
                     .stats = bench.zeros(1024, 2, DType::fp32),
                     .epsilon = 1e-5};
  bench.time(op);
  bench.count_bytes(op.x.bytes() + op.out.bytes());
}

void swiglu(benchmark::State& state) {
  Bench bench(state);
  const ops::Activation op{ops::ActivationKind::swiglu, bench.random(1024, 3072), bench.random(1024, 1536)};
  bench.time(op);
  bench.count_bytes(op.in.bytes() + op.out.bytes());
}

void logit_stats(benchmark::State& state) {
  Bench bench(state);
  const ops::LogitStats op{{bench.random(512, 49152), bench.zeros(1, 512, DType::int32), {0, 49152}},
                           bench.zeros(512, ops::LogitSummary::kFields, DType::fp32)};
  bench.time(op);
  bench.count_bytes(op.shard.logits.bytes());
}

void adamw(benchmark::State& state) {
  Bench bench(state);
  constexpr int64_t kChunks = 2048;
  const auto flat = [&] { return bench.random(kChunks, ops::Segment::kChunkSize, DType::fp32).flat(); };
  const ops::UpdateWeights op{.weights = flat(),
                              .gradients = flat(),
                              .mean = flat(),
                              .variance = bench.zeros(1, kChunks * ops::Segment::kChunkSize, DType::fp32),
                              .segments = {bench.zeros(1, ops::Segment::kFields, DType::int64), kChunks},
                              .clip = bench.zeros(1, ops::ClipResult::kFields, DType::fp64),
                              .adam = {.epsilon = 1},
                              .sum_squares = bench.zeros(1, 1, DType::fp64)};
  const ops::Segment whole{.size = op.weights.size()};
  bench.backend().upload(&whole, op.segments.rows);
  bench.time(op);
  bench.count_bytes(8 * op.weights.bytes());
}

void linear_shapes(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"bf16", "pass", "tokens", "outputs", "inputs"})->UseRealTime();
  for (const auto& [tokens, outputs, inputs] :
       {std::array<int64_t, 3>{768, 512, 128}, {1024, 2304, 768}, {1024, 768, 3072}, {512, 49152, 576}})
    cases->ArgsProduct({{0, 1}, {0, 1, 2}, {tokens}, {outputs}, {inputs}});
}

// NOLINTBEGIN: the library's macros
BENCHMARK(lockstep_gemm)->Apply(linear_shapes);
BENCHMARK(onednn_gemm)->Apply(linear_shapes);
BENCHMARK(attention)
    ->ArgNames({"bf16", "backward", "sequences", "length", "heads", "kv_heads"})
    ->ArgsProduct({{0, 1}, {0, 1}, {4}, {256}, {12}, {12}})
    ->ArgsProduct({{0, 1}, {0, 1}, {2}, {4096}, {8}, {2}})
    ->UseRealTime();
BENCHMARK(norm)->ArgName("bf16")->DenseRange(0, 1)->UseRealTime();
BENCHMARK(swiglu)->ArgName("bf16")->DenseRange(0, 1)->UseRealTime();
BENCHMARK(logit_stats)->ArgName("bf16")->DenseRange(0, 1)->UseRealTime();
BENCHMARK(adamw)->ArgName("bf16")->Arg(0)->UseRealTime();
// NOLINTEND

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) try {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  lockstep::cpu::choose_instruction_set_from_environment();
  benchmark::AddCustomContext("instructions", lockstep::cpu::instruction_set().name);
  benchmark::SetDefaultTimeUnit(benchmark::kMillisecond);
  benchmark::RunSpecifiedBenchmarks();
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
