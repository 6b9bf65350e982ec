// Element-wise ops: fills, type conversion, the soft cap and RoPE. Each thread takes one element or one pack.
#include "core/cuda/device.cuh"
#include "core/portable_math.h"

namespace lockstep::cuda {
namespace {

/// A thread for each element, since a row need not start on the edge of a NormalGroup. Each group is thus drawn four
/// times, which is harmless in an op that runs once.
__global__ void fill_normal(float* out, int64_t rows, int64_t cols, int64_t stride, ops::FillNormal op) {
  const Division at = divide(global_thread(), cols);
  if (at.quotient >= rows) return;
  const int64_t index = op.first_index + at.quotient * op.index_stride + at.remainder;
  const float normal =
      op.deviation == 0 ? 0.0F : NormalGroup(op.key, index / NormalGroup::kSize).values[index % NormalGroup::kSize];
  out[at.quotient * stride + at.remainder] = op.mean + op.deviation * normal;
}

__global__ void rotary_table(float* table, int64_t positions, int64_t pairs, int64_t stride, const double* frequencies,
                             double amplitude) {
  const Division at = divide(global_thread(), pairs);
  if (at.quotient >= positions) return;
  const portable::CosSin angle =
      portable::cos_sin_of_turns(static_cast<double>(at.quotient) * frequencies[at.remainder]);
  table[at.quotient * stride + at.remainder] = static_cast<float>(amplitude * angle.cos);
  table[at.quotient * stride + pairs + at.remainder] = static_cast<float>(amplitude * angle.sin);
}

__global__ void convert(Rows in, Rows out) {
  with_own_pack(out, [&](int64_t row, Lanes at) { out.set(row, at, in.get(row, at)); });
}

__global__ void soft_cap(Rows in, Rows d_out, Rows out, float cap) {
  with_own_pack(out, [&](int64_t row, Lanes at) {
    const Pack x = in.get(row, at);
    const Pack d = d_out ? d_out.get(row, at) : Pack{};
    out.set(row, at, Pack::of([&](int i) {
              const float share = tanh_of(x[i] / cap);
              return d_out ? d[i] * soft_cap_slope(share) : share * cap;
            }));
  });
}

/// Rows of any real type, counted in units of 16 bits.
struct RawRows {
  uint16_t* data;
  int64_t stride;

  explicit RawRows(const Tensor& tensor)
      : data(tensor.data<uint16_t>()), stride(tensor.stride() * size_of(tensor.dtype()) / 2) {}
};

/// Copies the bits, with a thread for each pack. A trip through fp32 would rewrite the bits of a NaN.
__global__ void copy(RawRows in, RawRows out, int64_t rows, int64_t cols) {
  const Division place = divide(global_thread(), ceil_div(cols, kPack));
  if (place.quotient >= rows) return;
  const Lanes at = Lanes::at(place.remainder * kPack, cols);
  const uint16_t* from = in.data + place.quotient * in.stride + at.first;
  uint16_t* to = out.data + place.quotient * out.stride + at.first;
  if (at.count == kPack && is_aligned(from, 16) && is_aligned(to, 16)) {
    __stwb(reinterpret_cast<uint4*>(to), *reinterpret_cast<const uint4*>(from));
    return;
  }
  for (int i = 0; i < at.count; ++i) to[i] = from[i];
}

/// A thread rotates one pack of channel pairs, of one head of one token.
__global__ void rotary(Rows x, const int32_t* positions, Rows table, int64_t head_size, int64_t heads,
                       float direction) {
  const int64_t pairs = table.cols() / 2;
  const Division pack = divide(global_thread(), ceil_div(pairs, kPack));
  const Division head = divide(pack.quotient, heads);
  const int64_t row = head.quotient;
  if (row >= x.rows()) return;
  const Lanes pair = Lanes::at(pack.remainder * kPack, pairs);
  const Lanes at = pair + head.remainder * head_size;
  const Pack cosine = table.get(positions[row], pair);
  const Pack sine = table.get(positions[row], pair + pairs);
  const Pack first = x.get(row, at);
  const Pack second = x.get(row, at + pairs);
  const auto turned = [&](int i) { return rotate({first[i], second[i]}, cosine[i], direction * sine[i]); };
  x.set(row, at, Pack::of([&](int i) { return turned(i).first; }));
  x.set(row, at + pairs, Pack::of([&](int i) { return turned(i).second; }));
}

}  // namespace

void run(const ops::Zero& op, const Queue& queue) {
  check(cudaMemsetAsync(op.out.data(), 0, op.out.bytes(), queue.stream));
}

void run(const ops::FillNormal& op, const Queue& queue) {
  const Tensor& out = op.out;
  launch(fill_normal, LaunchShape::of_threads(out.size()), queue.stream, out.data<float>(), out.rows(), out.cols(),
         out.stride(), op);
}

void run(const ops::RotaryTable& op, const Queue& queue) {
  const Tensor& table = op.table;
  launch(rotary_table, LaunchShape::of_threads(table.size() / 2), queue.stream, table.data<float>(), table.rows(),
         table.cols() / 2, table.stride(), op.frequencies.data<double>(), op.amplitude);
}

void run(const ops::Convert& op, const Queue& queue) {
  if (op.in.dtype() != op.out.dtype()) {
    launch(convert, thread_for_each_pack(op.out), queue.stream, op.in, op.out);
    return;
  }
  const int64_t cols = op.in.cols() * size_of(op.in.dtype()) / 2;
  launch(copy, LaunchShape::of_threads(op.in.rows() * ceil_div(cols, kPack)), queue.stream, RawRows(op.in),
         RawRows(op.out), op.in.rows(), cols);
}

void run(const ops::SoftCap& op, const Queue& queue) {
  launch(soft_cap, thread_for_each_pack(op.out), queue.stream, op.in, op.d_out, op.out, op.cap);
}

void run(const ops::Rotary& op, const Queue& queue) {
  const int64_t heads = op.x.cols() / op.head_size;
  launch(rotary, LaunchShape::of_threads(op.x.rows() * heads * ceil_div(op.table.cols() / 2, kPack)), queue.stream,
         op.x, op.positions.data<int32_t>(), op.table, op.head_size, heads, op.inverse ? -1.0F : 1.0F);
}

}  // namespace lockstep::cuda
