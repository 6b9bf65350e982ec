#include "core/shape_backend.h"

#include <cstring>
#include <utility>

namespace lockstep {
namespace {

/// Hands out distinct addresses that are never dereferenced.
class ImaginaryMemory : public SystemMemory {
 public:
  void* acquire(int64_t bytes) override { return std::bit_cast<void*>(std::exchange(next_, next_ + bytes)); }
  void release(void* /*segment*/, int64_t /*bytes*/) noexcept override {}

 private:
  int64_t next_ = MemoryPool::kAlignment;
};

}  // namespace

ShapeBackend::ShapeBackend(Backend& model)
    : ShapeBackend(model.info(), [&model](const Op& op) { return model.workspace_bytes(op); }) {
  model_ = &model;
}

ShapeBackend::ShapeBackend(DeviceInfo info, std::function<int64_t(const Op&)> workspace_bytes)
    : Backend(std::move(info), std::make_unique<ImaginaryMemory>()), workspace_bytes_(std::move(workspace_bytes)) {}

void ShapeBackend::set_bitwise(bool is_on) {
  Backend::set_bitwise(is_on);
  if (model_ != nullptr) model_->set_bitwise(is_on);
}

void ShapeBackend::download(const Tensor& from, void* to) { std::memset(to, 0, from.bytes()); }

}  // namespace lockstep
