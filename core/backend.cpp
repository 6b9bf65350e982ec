#include "core/backend.h"

#include "core/error.h"
#include "core/system/stopwatch.h"

namespace lockstep {
namespace {

template <class Narrow>
void download_as(Backend& backend, const Tensor& from, std::span<float> to) {
  std::vector<Narrow> narrow(from.size());
  backend.download(from, narrow.data());
  for (size_t i = 0; i < to.size(); ++i) to[i] = static_cast<float>(narrow[i]);
}

template <class Narrow>
void upload_as(Backend& backend, std::span<const float> from, const Tensor& to) {
  const std::vector<Narrow> narrow(from.begin(), from.end());
  backend.upload(narrow.data(), to);
}

}  // namespace

Buffer Backend::zeros(MemoryLabel label, DType dtype, int64_t rows, int64_t cols) {
  Buffer buffer = allocate(label, dtype, rows, cols);
  run(ops::Zero{buffer});
  return buffer;
}

void Backend::run(const Op& op) {
  heartbeat_->begin(name_of(op));
  check_operands(op);
  if (const auto* matmul = is_bitwise_ ? std::get_if<ops::Matmul>(&op) : nullptr) {
    require(is_real(matmul->a.dtype()) && matmul->epilogue == ops::Epilogue::none &&
                (matmul->fixed_point || !matmul->transpose_a),
            "a bitwise GEMM has real operands and no epilogue, and transposes a only in fixed point");
  }
  const int64_t bytes = workspace_bytes(op);
  const Buffer workspace =
      bytes > 0 ? allocate({name_of(op), MemoryCategory::workspace}, DType::byte, 1, bytes) : Buffer();
  if (!observer_) return launch(op, workspace);
  wait();
  const Stopwatch watch;
  launch(op, workspace);
  wait();
  observer_(op, watch.seconds());
}

std::vector<float> download_floats(Backend& backend, const Tensor& from) {
  require(from.contiguous(), "only a contiguous tensor can be downloaded");
  std::vector<float> values(from.size());
  if (from.dtype() == DType::fp32) {
    backend.download(from, values.data());
    return values;
  }
  require(is_real(from.dtype()), "{} does not hold floats", from.describe());
  (from.dtype() == DType::bf16 ? download_as<BFloat16> : download_as<Float16>)(backend, from, values);
  return values;
}

void upload_floats(Backend& backend, std::span<const float> from, const Tensor& to) {
  require(to.contiguous() && std::ssize(from) == to.size(), "cannot upload to {}: it must be contiguous and of size {}",
          to.describe(), from.size());
  if (to.dtype() == DType::fp32) {
    backend.upload(from.data(), to);
    return;
  }
  require(is_real(to.dtype()), "{} does not hold floats", to.describe());
  (to.dtype() == DType::bf16 ? upload_as<BFloat16> : upload_as<Float16>)(backend, from, to);
}

}  // namespace lockstep
