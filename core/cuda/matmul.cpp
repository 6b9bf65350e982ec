// cuBLASLt's matrices are column-major, so a row-major tensor is its own transpose there, and out = a × b is asked
// for as outᵀ = bᵀ × aᵀ: our b is its A, and our a its B.
#include "core/cuda/matmul.h"

#include <cublasLt.h>

#include <array>
#include <map>
#include <vector>

#include "core/error.h"
#include "core/gpu/limits.h"

namespace lockstep::cuda {
namespace {

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
using Description = Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy>;
using Preference = Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy>;

void check_blas(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS) fail("cuBLASLt: {}", cublasLtGetStatusString(status));
}

/// The largest power of two, up to the 256 that the heuristics assume unless told, that divides every row's address.
uint32_t alignment_of(const Tensor& tensor) {
  const uint64_t bits = reinterpret_cast<uintptr_t>(tensor.data()) | tensor.stride() * size_of(tensor.dtype()) | 256U;
  return 1U << std::countr_zero(bits);
}

cudaDataType type_of(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case DType::bf16:
      return CUDA_R_16BF;
    case DType::fp16:
      return CUDA_R_16F;
    case DType::e4m3:
      return CUDA_R_8F_E4M3;
    case DType::e5m2:
      return CUDA_R_8F_E5M2;
    default:
      return CUDA_R_32F;
  }
}

/// A strided batch: how many GEMMs there are, and how many elements apart their operands start.
struct GemmBatch {
  int32_t count = 1;
  int64_t a_step = 0;
  int64_t b_step = 0;
  int64_t out_step = 0;
  auto operator<=>(const GemmBatch&) const = default;
};

Layout layout_of(const Tensor& tensor, int32_t count, int64_t step) {
  cublasLtMatrixLayout_t handle = nullptr;
  check_blas(cublasLtMatrixLayoutCreate(&handle, type_of(tensor), tensor.cols(), tensor.rows(), tensor.stride()));
  Layout layout(handle);
  if (count == 1) return layout;
  check_blas(cublasLtMatrixLayoutSetAttribute(handle, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count, sizeof(count)));
  check_blas(
      cublasLtMatrixLayoutSetAttribute(handle, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &step, sizeof(step)));
  return layout;
}

template <class T>
void set(const Description& description, cublasLtMatmulDescAttributes_t attribute, const T& value) {
  check_blas(cublasLtMatmulDescSetAttribute(description.get(), attribute, static_cast<const void*>(&value), sizeof(T)));
}

template <class T>
void set(const Preference& preference, cublasLtMatmulPreferenceAttributes_t attribute, const T& value) {
  check_blas(cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value, sizeof(T)));
}

/// Sets the operand pointers that a description holds. The heuristic looks at them, and every later call sets its own.
void set_addresses(const Description& description, const ops::Matmul& op) {
  if (op.bias) set(description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, op.bias.data());
  if (op.gelu_input) set(description, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, op.gelu_input.data());
  if (!op.a_unscale) return;
  set(description, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, op.b_unscale.data());
  set(description, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, op.a_unscale.data());
}

cublasLtEpilogue_t epilogue_of(const ops::Matmul& op) {
  if (op.epilogue == ops::Epilogue::gelu_backward) return CUBLASLT_EPILOGUE_DGELU;
  if (op.epilogue == ops::Epilogue::gelu) return op.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
  return op.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

Description description_of(const ops::Matmul& op) {
  cublasLtMatmulDesc_t handle = nullptr;
  check_blas(cublasLtMatmulDescCreate(&handle, CUBLAS_COMPUTE_32F, CUDA_R_32F));  // real fp32, not TF32
  Description description(handle);
  set(description, CUBLASLT_MATMUL_DESC_TRANSA, op.transpose_b ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(description, CUBLASLT_MATMUL_DESC_TRANSB, op.transpose_a ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(description, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_of(op));
  if (op.gelu_input) set(description, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, op.gelu_input.stride());
  if (op.fast_accumulation) set(description, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
  set_addresses(description, op);
  return description;
}

Preference preference_of(const ops::Matmul& op) {
  cublasLtMatmulPreference_t handle = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&handle));
  Preference preference(handle);
  set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{kGpuMatmulWorkspaceBytes});
  // With split-K, the parts are summed afterwards in fp32, not rounded to the output's type on the way.
  set(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(op.b));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(op.a));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(op.out));
  set(preference, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignment_of(op.out));
  return preference;
}

struct Plan {
  Description description;
  Layout a;
  Layout b;
  Layout out;
  cublasLtMatmulAlgo_t algorithm{};

  Plan(cublasLtHandle_t library, const ops::Matmul& op, const GemmBatch& batch, int place)
      : description(description_of(op)),
        a(layout_of(op.a, batch.count, batch.a_step)),
        b(layout_of(op.b, batch.count, batch.b_step)),
        out(layout_of(op.out, batch.count, batch.out_step)) {
    std::vector<cublasLtMatmulHeuristicResult_t> ranking(place + 1);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(library, description.get(), b.get(), a.get(), out.get(), out.get(),
                                       preference_of(op).get(), place + 1, ranking.data(), &found);
    if (status != CUBLAS_STATUS_SUCCESS || found == 0) {
      fail("cuBLASLt has no algorithm for a GEMM of {} and {} into {}: {}", op.a.describe(), op.b.describe(),
           op.out.describe(), cublasLtGetStatusString(status));
    }
    algorithm = ranking[found - 1].algo;
  }
};

using Operand = std::tuple<std::array<int64_t, 4>, DType>;
Operand key_of(const Tensor& tensor) {
  return {{tensor.rows(), tensor.cols(), tensor.stride(), alignment_of(tensor)}, tensor.dtype()};
}

/// All that a plan depends on.
using PlanKey = std::tuple<std::array<Operand, 5>, bool, bool, bool, ops::Epilogue, GemmBatch>;
PlanKey key_of(const ops::Matmul& op, const GemmBatch& batch) {
  return {{key_of(op.a), key_of(op.b), key_of(op.bias), key_of(op.out), key_of(op.gelu_input)},
          op.transpose_a,
          op.transpose_b,
          op.fast_accumulation,
          op.epilogue,
          batch};
}

}  // namespace

struct MatmulEngine::State {
  int algorithm = 0;
  Owned<cublasLtHandle_t, cublasLtDestroy> library;
  std::map<PlanKey, Plan> plans;

  /// `op` is the first GEMM of the batch.
  void multiply(const ops::Matmul& op, const GemmBatch& batch, const Queue& queue);
};

std::string MatmulEngine::library_version() {
  const size_t version = cublasLtGetVersion();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

MatmulEngine::MatmulEngine(int algorithm) : state_(std::make_unique<State>()) {
  state_->algorithm = algorithm;
  cublasLtHandle_t library = nullptr;
  check_blas(cublasLtCreate(&library));
  state_->library.reset(library);
}

MatmulEngine::~MatmulEngine() = default;

void MatmulEngine::run(const ops::Matmul& op, const Queue& queue) { state_->multiply(op, {}, queue); }

void MatmulEngine::run(const ops::BatchedMatmul& op, const Queue& queue) {
  // A step is whole rows, so every GEMM's operands are aligned as the first's are.
  const auto step_of = [&](const Tensor& stack) { return stack.rows() / op.count * stack.stride(); };
  state_->multiply(op.item(0), {static_cast<int32_t>(op.count), step_of(op.a), step_of(op.b), step_of(op.out)}, queue);
}

void MatmulEngine::State::multiply(const ops::Matmul& op, const GemmBatch& batch, const Queue& queue) {
  const Plan& plan = plans.try_emplace(key_of(op, batch), library.get(), op, batch, algorithm).first->second;
  set_addresses(plan.description, op);
  const float alpha = 1;
  const float beta = op.accumulate ? 1 : 0;
  check_blas(cublasLtMatmul(library.get(), plan.description.get(), &alpha, op.b.data(), plan.b.get(), op.a.data(),
                            plan.a.get(), &beta, op.out.data(), plan.out.get(), op.out.data(), plan.out.get(),
                            &plan.algorithm, queue.workspace.data(), queue.workspace.bytes(), queue.stream));
}

}  // namespace lockstep::cuda
