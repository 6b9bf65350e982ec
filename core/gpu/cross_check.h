#pragma once

#include "core/backend.h"

namespace lockstep {

/// A back end in host memory that runs every op twice from the same inputs: on a CPU, whose results it keeps, and on
/// a copy of the operands on another device. So one op's fault is never blamed on a later one.
///
/// `run` throws, naming the op and the device, if the device fails or one of its outputs differs.
class CrossCheckedBackend : public Backend {
 public:
  /// Correct results in fp32 differ by about 1e-6, and GEMMs in TF32 by several times this tolerance.
  static constexpr double kFp32Tolerance = 1e-4;

  /// `cpu` and `device` must outlive this back end. A real output a may differ from the CPU's b by ‖a − b‖₂ ≤ tolerance
  /// × ‖b‖₂. The optimizer, which works in fp32 in every precision, is held to kFp32Tolerance.
  CrossCheckedBackend(Backend& cpu, Backend& device, double tolerance);

  /// While checking is off, ops run on the CPU alone.
  void check_ops(bool is_on) { is_checking_ = is_on; }
  int64_t checked_ops() const { return checked_ops_; }
  /// The largest relative error so far, among the outputs that are not FP8.
  double largest_error() const { return largest_error_; }

  void set_bitwise(bool is_on) override;
  void upload(const void* from, const Tensor& to) override { cpu_.upload(from, to); }
  void download(const Tensor& from, void* to) override { cpu_.download(from, to); }
  int64_t workspace_bytes(const Op& /*op*/) override { return 0; }
  double peak_flops(DType /*dtype*/) override { return 0; }
  int64_t available_bytes() override { return cpu_.available_bytes(); }

 protected:
  void launch(const Op& op, const Tensor& workspace) override;

 private:
  Backend& cpu_;
  Backend& device_;
  double tolerance_;
  bool is_checking_ = true;
  int64_t checked_ops_ = 0;
  double largest_error_ = 0;
};

}  // namespace lockstep
