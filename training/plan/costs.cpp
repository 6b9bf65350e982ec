#include "training/plan/costs.h"

#include <algorithm>
#include <cmath>

#include "core/gpu/limits.h"

namespace lockstep {
namespace {

/// The rate of Lockstep's own GEMMs on a GPU, a bitwise run's and the experts', as a share of cuBLASLt's.
constexpr double kOrderedGemmShare = 0.3;

/// Absent unless the op is a GEMM that cuBLASLt can run.
Tensor dense_operand_of(const Op& op) {
  if (const auto* matmul = std::get_if<ops::Matmul>(&op)) return matmul->a;
  if (const auto* batch = std::get_if<ops::BatchedMatmul>(&op)) return batch->a;
  return {};
}

/// Absent unless the op is one of the experts' GEMMs.
Tensor grouped_operand_of(const Op& op) {
  if (const auto* matmul = std::get_if<ops::GroupedMatmul>(&op)) return matmul->a;
  if (const auto* gradient = std::get_if<ops::GroupedGradient>(&op)) return gradient->x;
  return {};
}

}  // namespace

double OpCosts::seconds(const Op& op) const {
  auto [kind, amount] = work_of(op, hardware_.product_edge);
  double rate =
      1e9 * (kind == OpWork::Kind::optimizer ? hardware_.optimizer_gb_per_sec : hardware_.elementwise_gb_per_sec);
  if (const Tensor dense = dense_operand_of(op)) {
    rate = hardware_.peak_flops(dense.dtype()) * hardware_.product_efficiency;
    if (config_.run.bitwise && hardware_.is_gpu()) rate *= kOrderedGemmShare;
  } else if (const Tensor operand = grouped_operand_of(op)) {
    rate = hardware_.peak_flops(operand.dtype()) * hardware_.product_efficiency;
    if (hardware_.is_gpu()) rate *= kOrderedGemmShare;
  } else if (const ops::Attention* attention = attention_of(op)) {
    const bool is_portable = hardware_.is_gpu() && !goes_to_cudnn(op);
    rate = hardware_.peak_flops(attention->q.dtype()) *
           (is_portable ? hardware_.portable_attention_efficiency : hardware_.attention_efficiency);
    amount *= visible_share(attention->window, config_.data.seq_length);
  }
  return 1e-6 * hardware_.op_microseconds + amount / rate;
}

int64_t OpCosts::gpu_workspace_bytes(const Op& op) const {
  if (dense_operand_of(op)) return config_.run.bitwise ? 0 : kGpuMatmulWorkspaceBytes;
  if (attention_of(op) == nullptr) return 0;
  if (goes_to_cudnn(op)) return planned_cudnn_bytes(AttentionShape::of(op), cudnn_on(hardware_, config_));
  return std::holds_alternative<ops::AttentionBackward>(op) ? attention_of(op)->lse.bytes() : 0;
}

bool OpCosts::goes_to_cudnn(const Op& op) const {
  return config_.run.may_use_cudnn() && obstacle_to_cudnn(AttentionShape::of(op), cudnn_on(hardware_, config_)).empty();
}

CudnnSetting cudnn_on(const Hardware& hardware, const Config& config) {
  return {.architecture = static_cast<int>(hardware.architecture), .deterministic = config.run.deterministic_attention};
}

double visible_share(int64_t window, int64_t seq_length) {
  const double hidden = window > 0 ? std::max(1 - real(window) / real(seq_length), 0.0) : 0;
  return 1 - hidden * hidden;
}

GroupCosts::GroupCosts(const Hardware& hardware, std::span<const int> ranks) {
  const auto members = real(std::ssize(ranks));
  const auto neighbours =
      real(std::ranges::count_if(ranks, [&](int rank) { return share_a_host(hardware, rank, ranks.front()); }));
  const bool is_local = neighbours == members;
  // Each of the group's ranks on a host adds its own network adapter's bandwidth to the ring.
  const double gb_per_sec = is_local ? hardware.host.gb_per_sec
                                     : std::min(hardware.host.gb_per_sec, neighbours * hardware.network.gb_per_sec);
  seconds_a_byte_ = (members - 1) / members / (1e9 * gb_per_sec);
  latency_ = 1e-6 * (is_local ? hardware.host : hardware.network).microseconds * std::ceil(std::log2(members));
}

double GroupCosts::ring_seconds(double bytes) const { return latency_ + bytes * seconds_a_byte_; }

double exchange_seconds(const Hardware& hardware, double near_bytes, double far_bytes) {
  const auto over = [](const Link& link, double bytes) {
    return bytes > 0 ? 1e-6 * link.microseconds + bytes / (1e9 * link.gb_per_sec) : 0;
  };
  return std::max(over(hardware.host, near_bytes), over(hardware.network, far_bytes));
}

}  // namespace lockstep
