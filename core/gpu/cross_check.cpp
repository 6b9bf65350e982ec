#include "core/gpu/cross_check.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <limits>

#include "core/error.h"
#include "core/ops/operands.h"

namespace lockstep {
namespace {

/// The relative error allowed in an FP8 output. Where two bf16 results are one rounding apart, their FP8 casts may be a
/// whole FP8 step apart, which is up to a quarter of the value.
constexpr double kFp8Tolerance = 0.1;

class PlainMemory : public SystemMemory {
 public:
  void* acquire(int64_t bytes) override { return std::aligned_alloc(MemoryPool::kAlignment, bytes); }
  void release(void* segment, int64_t /*bytes*/) noexcept override { std::free(segment); }
};

/// A range of host memory that holds operands, and its copy on the device.
struct Mirror {
  std::byte* begin;
  std::byte* end;
  Buffer on_device;
  std::vector<std::byte> before;
  std::vector<std::byte> from_device;
};

/// Operands that overlap share a mirror, so they overlap on the device too, and each keeps its alignment.
std::vector<Mirror> mirrors_for(std::vector<Tensor*> tensors) {
  std::ranges::sort(tensors, {}, [](const Tensor* tensor) { return tensor->data(); });
  std::vector<Mirror> mirrors;
  for (const Tensor* tensor : tensors) {
    std::byte* begin = tensor->data() - reinterpret_cast<uintptr_t>(tensor->data()) % MemoryPool::kAlignment;
    std::byte* end = tensor->data(std::max<int64_t>(tensor->rows() - 1, 0)) + tensor->cols() * size_of(tensor->dtype());
    if (mirrors.empty() || begin > mirrors.back().end) mirrors.push_back({begin, end});
    mirrors.back().end = std::max(mirrors.back().end, end);
  }
  return mirrors;
}

const Mirror& mirror_of(const std::vector<Mirror>& mirrors, const Tensor& tensor) {
  return *std::ranges::find_if(mirrors, [&](const Mirror& mirror) { return tensor.data() <= mirror.end; });
}

Tensor on_device(const Tensor& tensor, const Mirror& mirror) {
  std::byte* address = mirror.on_device.data() + (tensor.data() - mirror.begin);
  return Tensor(address, tensor.dtype(), tensor.rows(), tensor.stride()).slice_cols(0, tensor.cols());
}

template <class T>
T element_at(const std::byte* address) {
  T value;
  std::memcpy(static_cast<void*>(&value), address, sizeof(T));
  return value;
}

bool adds_in_fixed_point(const Op& op) {
  return std::holds_alternative<ops::Matmul>(op) || std::holds_alternative<ops::AddRows>(op) ||
         std::holds_alternative<ops::GroupedGradient>(op);
}

/// An element as a double. E4M3 and fixed-point sums are right up to a constant factor. Other integers give NaN,
/// because they must have the same bits.
double real_value(const std::byte* address, DType dtype, bool is_fixed_point) {
  const auto code = static_cast<unsigned>(*address);
  const auto half = [](unsigned bits) {
    return static_cast<float>(std::bit_cast<Float16>(static_cast<uint16_t>(bits)));
  };
  switch (dtype) {
    case DType::fp64:
      return element_at<double>(address);
    case DType::fp32:
      return element_at<float>(address);
    case DType::bf16:
      return static_cast<float>(element_at<BFloat16>(address));
    case DType::fp16:
      return static_cast<float>(element_at<Float16>(address));
    case DType::e5m2:
      return half(code << 8U);
    case DType::e4m3:
      return half((code & 0x80U) << 8U | (code & 0x7FU) << 7U);
    case DType::int64:
      return is_fixed_point ? static_cast<double>(element_at<int64_t>(address)) : NAN;
    default:
      return NAN;
  }
}

/// Compares one operand, by sums of squares over the elements that either back end has changed. The other elements may
/// hold anything.
struct Comparison {
  Tensor tensor;
  double errors = 0;   ///< Σ (the device's value − the CPU's)²
  double squares = 0;  ///< Σ (the CPU's value)²

  Comparison(const Tensor& operand, const Mirror& mirror, bool is_fixed_point) : tensor(operand) {
    const int64_t size = size_of(tensor.dtype());
    for (int64_t index = 0; index < tensor.size(); ++index) {
      const std::byte* expected = tensor.data(index / tensor.cols()) + index % tensor.cols() * size;
      const std::byte* actual = mirror.from_device.data() + (expected - mirror.begin);
      const bool agree = std::memcmp(actual, expected, size) == 0;
      if (agree && std::memcmp(expected, mirror.before.data() + (expected - mirror.begin), size) == 0) continue;
      const double reference = real_value(expected, tensor.dtype(), is_fixed_point);
      const double value = real_value(actual, tensor.dtype(), is_fixed_point);
      if (std::isfinite(reference)) squares += reference * reference;
      const bool both_are_nan = is_real(tensor.dtype()) && std::isnan(value) && std::isnan(reference);
      if (!agree && !both_are_nan) errors += std::pow(value - reference, 2);
    }
  }
};

/// The relative L2 error of one output. Some outputs cancel to nothing but rounding, as the gradient of a bias on the
/// keys does. So the norm to divide by is at least 1% of that of any other output of the same width.
double relative_error(const Comparison& own, std::span<const Comparison> all) {
  double squares = std::max(own.squares, std::numeric_limits<double>::min());
  for (const Comparison& other : all) {
    if (is_real(own.tensor.dtype()) && is_real(other.tensor.dtype()) && other.tensor.cols() == own.tensor.cols())
      squares = std::max(squares, 1e-4 * other.squares);
  }
  return std::isfinite(own.errors) ? std::sqrt(own.errors / squares) : INFINITY;
}

bool belongs_to_the_optimizer(const Op& op) {
  return std::holds_alternative<ops::UpdateWeights>(op) || std::holds_alternative<ops::MuonMomentum>(op) ||
         std::holds_alternative<ops::GradientNorm>(op) || std::holds_alternative<ops::ClipFactor>(op);
}

/// Runs the op on copies of its operands, and returns the memory as the device left it.
std::vector<Mirror> run_on_copies(Backend& device, Op op) {
  const std::vector<Tensor*> tensors = tensors_of(op);
  std::vector<Mirror> mirrors = mirrors_for(tensors);
  for (Mirror& mirror : mirrors) {
    mirror.before = mirror.from_device = {mirror.begin, mirror.end};
    mirror.on_device = device.allocate({"cross-checked operands", MemoryCategory::workspace}, DType::byte, 1,
                                       std::ssize(mirror.before));
    device.upload(mirror.begin, mirror.on_device);
  }
  for (Tensor* tensor : tensors) *tensor = on_device(*tensor, mirror_of(mirrors, *tensor));
  device.run(op);
  for (Mirror& mirror : mirrors) device.download(mirror.on_device, mirror.from_device.data());
  return mirrors;
}

}  // namespace

CrossCheckedBackend::CrossCheckedBackend(Backend& cpu, Backend& device, double tolerance)
    : Backend(device.info(), std::make_unique<PlainMemory>()), cpu_(cpu), device_(device), tolerance_(tolerance) {}

void CrossCheckedBackend::set_bitwise(bool is_on) {
  Backend::set_bitwise(is_on);
  cpu_.set_bitwise(is_on);
  device_.set_bitwise(is_on);
}

void CrossCheckedBackend::launch(const Op& op, const Tensor& /*workspace*/) {
  if (!is_checking_) return cpu_.run(op);
  std::vector<Mirror> mirrors;
  try {
    mirrors = run_on_copies(device_, op);
  } catch (const InputError&) {
    throw;
  } catch (const std::runtime_error& error) {
    fail("the {} cannot run the op {}: {}", info().description, name_of(op), error.what());
  }
  cpu_.run(op);
  Op own = op;
  std::vector<Comparison> comparisons;
  for (const Tensor* tensor : tensors_of(own))
    comparisons.emplace_back(*tensor, mirror_of(mirrors, *tensor), adds_in_fixed_point(op));
  for (const Comparison& comparison : comparisons) {
    const DType dtype = comparison.tensor.dtype();
    const double error = relative_error(comparison, comparisons);
    const bool is_wide = belongs_to_the_optimizer(op) && size_of(dtype) >= size_of(DType::fp32);
    const double allowed = is_fp8(dtype) ? kFp8Tolerance : is_wide ? kFp32Tolerance : tolerance_;
    if (!is_fp8(dtype)) largest_error_ = std::max(largest_error_, error);
    if (error <= allowed) continue;
    fail(
        "the {} computes the op {} wrongly: its output {} differs from the CPU's by {:.2g}, where rounding explains {}",
        info().description, name_of(op), comparison.tensor.describe(), error, allowed);
  }
  ++checked_ops_;
}

}  // namespace lockstep
