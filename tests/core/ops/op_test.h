// The op suite: each op against a plain fp64 reference, on every back end and in every working type.
#pragma once

#include <deque>
#include <random>

#include "tests/support/numbers.h"
#include "tests/support/targets.h"

namespace lockstep::test {

class OpTest : public testing::TestWithParam<Target> {
 protected:
  void SetUp() override;

  Backend& backend() { return *backend_; }
  DType dtype() const { return GetParam().dtype; }
  /// Why the back end cannot multiply FP8; empty if it can.
  std::string fp8_obstacle();
  void run(const Op& op) { backend_->run(op); }

  /// For a result in fp32, a few dozen roundings. For one in bf16, its own rounding and one of an intermediate:
  /// each is at most 2⁻⁸, and about 2⁻⁹ in a norm over many elements. fp16 has three more bits.
  static double tolerance(DType type) { return type == DType::fp32 ? 2e-6 : type == DType::bf16 ? 0x1p-8 : 0x1p-11; }
  double tolerance() const { return tolerance(dtype()); }

  /// Normal values that the working type holds exactly.
  Matrix random(int64_t rows, int64_t cols, double deviation = 1);
  /// `random`, and where a CPU multiplies in blocks of int16, multiples of 2⁻⁸, which those blocks hold exactly.
  Matrix gemm_operand(int64_t rows, int64_t cols);
  /// Uniform in [begin, end).
  std::vector<int32_t> random_ids(int64_t count, Range range);

  /// A copy on the device that lives as long as the test. With `gap`, that many NaNs follow each row.
  Tensor put(const Matrix& matrix, DType type, int64_t gap = 0);
  Tensor put(const Matrix& matrix) { return put(matrix, dtype()); }
  Tensor put(const std::vector<int32_t>& ids);
  /// Full of NaN, so that an element that the op forgets is noticed.
  Tensor output(int64_t rows, int64_t cols, DType type, int64_t gap = 0);
  Tensor output(int64_t rows, int64_t cols) { return output(rows, cols, dtype()); }
  /// Also checks that a gap, if the tensor has one, is untouched.
  Matrix get(const Tensor& tensor);

  /// A tensor of any type from its elements' bits, and back. Both take in any gaps between the rows.
  template <class Bits>
  Tensor put_bits(const std::vector<Bits>& bits, DType type, int64_t rows = 1) {
    const int64_t cols = std::ssize(bits) * int64_t{sizeof(Bits)} / size_of(type) / rows;
    const Tensor tensor = buffers_.emplace_back(backend_->allocate({"test"}, type, rows, cols));
    backend_->upload(bits.data(), tensor);
    return tensor;
  }
  template <class Bits>
  std::vector<Bits> get_bits(const Tensor& tensor) {
    const Tensor whole(tensor.data(), tensor.dtype(), tensor.rows(), tensor.stride());
    std::vector<Bits> bits(whole.bytes() / sizeof(Bits));
    backend_->download(whole, bits.data());
    return bits;
  }
  /// Any patterns of 16 bits.
  std::vector<uint16_t> random_bits(int64_t count);

  /// The factor for a row's channel, or for a key in attention, straight from the definition.
  static double dropout_factor(const Dropout& dropout, int64_t row, int64_t head, int64_t channel);

 private:
  std::unique_ptr<Backend> backend_;
  std::deque<Buffer> buffers_;
  std::mt19937 random_{7};
};

}  // namespace lockstep::test
