// The sums whose order changes no bit: those in fixed point but for the GEMM, and AddExactly.
#include "core/cuda/fixed_point.cuh"

namespace lockstep::cuda {
namespace {

constexpr int64_t kRowsOfAThread = 64;

struct RowTermsToAdd {
  Rows in;
  Rows x;
  Rows stats;
  const int32_t* ids;
  int64_t first_id;

  __device__ float at(int64_t token, int64_t col) const {
    const float value = in.get(token, {col, 1})[0];
    if (!x) return value;
    const Pack saved = stats.get(token, {0, 2});
    return value * ((x.get(token, {col, 1})[0] - saved[0]) * saved[1]);
  }
};

/// A thread goes down one column of some of the tokens, and keeps its sum in a register until the row changes.
__global__ void add_rows(RowTermsToAdd terms, FixedPointSums sums) {
  const Division place = divide(global_thread(), terms.in.cols());
  Quantizer quantize(sums.state);
  int64_t current = 0;
  Atomic64 sum = 0;
  const int64_t first = place.quotient * kRowsOfAThread;
  for (int64_t token = first; token < first + kRowsOfAThread && token < terms.in.rows(); ++token) {
    const int64_t row = terms.ids != nullptr ? terms.ids[token] - terms.first_id : 0;
    if (row < 0 || row >= sums.rows) continue;
    if (row != current) {
      sums.add(current, place.remainder, sum);
      current = row;
      sum = 0;
    }
    sum += quantize(terms.at(token, place.remainder));
  }
  sums.add(current, place.remainder, sum);
  quantize.finish();
}

__global__ void add_integers(const Atomic64* in, Atomic64* sums, int64_t count) {
  if (global_thread() < count) sums[global_thread()] += in[global_thread()];
}

__global__ void from_fixed_point(const int64_t* in, float* out, int64_t count, float quantum) {
  if (global_thread() < count) out[global_thread()] = static_cast<float>(in[global_thread()]) * quantum;
}

constexpr int kExactThreads = 128;
constexpr int64_t kPacksOfAnExactThread = 32;  ///< few enough that a block's terms cannot overflow a limb

/// Each thread has a LongSum of its own in shared memory, as [field, thread], which keeps the threads on separate
/// banks.
__global__ void add_exactly(Rows in, ops::Term term, double power, double unit, Atomic64* sum) {
  constexpr int kFields = ops::LongSum::kFields;
  auto* fields = shared_memory<int64_t>();
  for (int field = 0; field < kFields; ++field) fields[field * kExactThreads + threadIdx.x] = 0;
  for (int64_t i = 0; i < kPacksOfAnExactThread; ++i) {
    const Division place = divide((blockIdx.x * kPacksOfAnExactThread + i) * kExactThreads + threadIdx.x, in.packs());
    if (place.quotient >= in.rows()) break;
    const Pack values = in.get(place.quotient, Lanes::at(place.remainder * kPack, in.cols()));
#pragma unroll 1
    for (const float value : values.values) {
      const ops::LimbTerm placed = ops::place_in_long_sum(ops::term_of(value, term, power, unit));
      fields[placed.field * kExactThreads + threadIdx.x] += placed.amount;
    }
  }
  __syncthreads();
  const auto field = static_cast<int>(threadIdx.x);
  if (field >= kFields) return;
  int64_t total = 0;
  for (int i = 0; i < kExactThreads; ++i) total += fields[field * kExactThreads + (field + i) % kExactThreads];
  // A limb passes its upper bits on at once, so that any number of blocks can add to it.
  for (int to = field; total != 0; ++to) {
    const bool keeps_all = to + 1 >= ops::LongSum::kLimbs || to == field + 2;
    const int64_t upper = keeps_all ? 0 : total >> ops::LongSum::kLimbBits;
    atomicAdd(sum + to, static_cast<Atomic64>(total - upper * (int64_t{1} << ops::LongSum::kLimbBits)));
    total = upper;
  }
}

__global__ void carry_limbs(ops::LongSum* sum) { ops::carry(*sum); }

}  // namespace

void run(const ops::AddRows& op, const Queue& queue) {
  launch(add_rows, LaunchShape::of_threads(ceil_div(op.in.rows(), kRowsOfAThread) * op.in.cols()), queue.stream,
         RowTermsToAdd{op.in, op.x, op.stats, op.ids.data<int32_t>(), op.first_id},
         FixedPointSums(op.sums, op.fixed_point));
}

void run(const ops::AddIntegers& op, const Queue& queue) {
  launch(add_integers, LaunchShape::of_threads(op.in.cols()), queue.stream, op.in.data<Atomic64>(),
         op.sums.data<Atomic64>(), op.in.cols());
}

void run(const ops::FromFixedPoint& op, const Queue& queue) {
  launch(from_fixed_point, LaunchShape::of_threads(op.in.cols()), queue.stream, op.in.data<int64_t>(),
         op.out.data<float>(), op.in.cols(), op.quantum);
}

void run(const ops::AddExactly& op, const Queue& queue) {
  const Rows in = op.in;
  const LaunchShape shape{ceil_div(in.rows() * in.packs(), kPacksOfAnExactThread * kExactThreads), kExactThreads,
                          kExactThreads * int64_t{sizeof(ops::LongSum)}};
  launch(add_exactly, shape, queue.stream, in, op.term, op.power, op.unit, op.sum.data<Atomic64>());
  launch(carry_limbs, {1, 1}, queue.stream, op.sum.data<ops::LongSum>());
}

}  // namespace lockstep::cuda
