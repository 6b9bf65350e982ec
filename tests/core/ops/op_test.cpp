#include "tests/core/ops/op_test.h"

#include "core/cpu/instructions.h"
#include "core/error.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace lockstep::test {

INSTANTIATE_TEST_SUITE_P(Ops, OpTest, testing::ValuesIn(all_targets()), testing::PrintToStringParamName());

void OpTest::SetUp() {
  if (const std::string obstacle = GetParam().obstacle(); !obstacle.empty()) GTEST_SKIP() << obstacle;
  backend_ = GetParam().make();
}

std::string OpTest::fp8_obstacle() {
  const Buffer a = backend().allocate({"test"}, DType::e4m3, 16, 16);
  const Buffer out = backend().allocate({"test"}, DType::bf16, 16, 16);
  try {
    backend().workspace_bytes(ops::Matmul{.a = a, .b = a, .out = out, .transpose_b = true});
    return {};
  } catch (const InputError& error) {
    return error.what();
  }
}

Matrix OpTest::random(int64_t rows, int64_t cols, double deviation) {
  Matrix matrix(rows, cols);
  std::normal_distribution<float> normal(0, static_cast<float>(deviation));
  for (double& value : matrix.values) {
    const float drawn = normal(random_);
    value = drawn;
    if (dtype() == DType::bf16) value = static_cast<float>(BFloat16(drawn));
    if (dtype() == DType::fp16) value = static_cast<float>(Float16(drawn));
  }
  return matrix;
}

Matrix OpTest::gemm_operand(int64_t rows, int64_t cols) {
  Matrix matrix = random(rows, cols);
  if (GetParam().needs_gpu || !cpu::is_int16(cpu::fastest_terms_for(dtype()))) return matrix;
  for (double& value : matrix.values) value = std::round(value * 256) / 256;
  return matrix;
}

std::vector<int32_t> OpTest::random_ids(int64_t count, Range range) {
  std::vector<int32_t> ids(count);
  for (int32_t& id : ids) id = static_cast<int32_t>(range.begin + static_cast<int64_t>(random_() % range.size()));
  return ids;
}

std::vector<uint16_t> OpTest::random_bits(int64_t count) {
  std::vector<uint16_t> bits(count);
  for (uint16_t& pattern : bits) pattern = static_cast<uint16_t>(random_());
  return bits;
}

Tensor OpTest::put(const Matrix& matrix, DType type, int64_t gap) {
  const Tensor whole = buffers_.emplace_back(backend_->allocate({"test"}, type, matrix.rows, matrix.cols + gap));
  Matrix padded(whole.rows(), whole.cols(), NAN);
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int64_t col = 0; col < matrix.cols; ++col) padded(row, col) = matrix(row, col);
  }
  if (type == DType::fp64) {
    backend_->upload(padded.values.data(), whole);
  } else {
    upload_floats(*backend_, std::vector<float>(padded.values.begin(), padded.values.end()), whole);
  }
  return whole.slice_cols(0, matrix.cols);
}

Tensor OpTest::put(const std::vector<int32_t>& ids) {
  const Tensor tensor = buffers_.emplace_back(backend_->allocate({"test"}, DType::int32, 1, std::ssize(ids)));
  backend_->upload(ids.data(), tensor);
  return tensor;
}

Tensor OpTest::output(int64_t rows, int64_t cols, DType type, int64_t gap) {
  return put(Matrix(rows, cols, NAN), type, gap);
}

Matrix OpTest::get(const Tensor& tensor) {
  Matrix padded(tensor.rows(), tensor.stride());
  const Tensor whole(tensor.data(), tensor.dtype(), padded.rows, padded.cols);
  if (tensor.dtype() == DType::fp64) {
    backend_->download(whole, padded.values.data());
  } else {
    std::ranges::copy(download_floats(*backend_, whole), padded.values.begin());
  }
  Matrix matrix(tensor.rows(), tensor.cols());
  int64_t overwritten = 0;
  for (int64_t row = 0; row < padded.rows; ++row) {
    for (int64_t col = 0; col < matrix.cols; ++col) matrix(row, col) = padded(row, col);
    for (int64_t col = matrix.cols; col < padded.cols; ++col) overwritten += std::isnan(padded(row, col)) ? 0 : 1;
  }
  EXPECT_EQ(overwritten, 0) << "the op wrote between the rows";
  return matrix;
}

double OpTest::dropout_factor(const Dropout& dropout, int64_t row, int64_t head, int64_t channel) {
  if (!dropout.active()) return 1;
  const auto words =
      dropout.key.draw(channel / 8, head, row % dropout.seq_length, dropout.first_sample + row / dropout.seq_length);
  const auto levels = std::bit_cast<std::array<uint16_t, 8>>(words);
  return levels.at(channel % 8) / 65536.0 < dropout.probability ? 0
                                                                : 1 / (1 - static_cast<double>(dropout.probability));
}

}  // namespace lockstep::test
