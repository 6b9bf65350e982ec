#pragma once

#include "core/backend.h"

namespace lockstep {

/// A back end that computes nothing and holds no memory, but checks every op and counts every allocation as a real one
/// would. Running the real step over it gives the step's exact memory figures. Downloads yield zeros.
class ShapeBackend : public Backend {
 public:
  /// Imitates `model`, which runs nothing, follows `set_bitwise`, and must outlive this back end.
  explicit ShapeBackend(Backend& model);
  ShapeBackend(DeviceInfo info, std::function<int64_t(const Op&)> workspace_bytes);

  void set_bitwise(bool is_on) override;
  void upload(const void* /*from*/, const Tensor& /*to*/) override {}
  void download(const Tensor& from, void* to) override;
  int64_t workspace_bytes(const Op& op) override { return workspace_bytes_(op); }
  double peak_flops(DType /*dtype*/) override { return 0; }
  int64_t available_bytes() override { return 0; }

 protected:
  void launch(const Op& /*op*/, const Tensor& /*workspace*/) override {}

 private:
  Backend* model_ = nullptr;
  std::function<int64_t(const Op&)> workspace_bytes_;
};

}  // namespace lockstep
