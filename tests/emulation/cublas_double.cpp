// The part of cuBLASLt that the product uses, defined against its real header. Matrices are column-major.
#include <cublasLt.h>
#include <cuda_fp8.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <numbers>
#include <vector>

#include "core/dtype.h"
#include "tests/emulation/machine.h"

namespace {

using namespace lockstep;
using namespace lockstep::emulation;

/// Every code's value, by NVIDIA's own conversion.
template <class Fp8>
float fp8_value(uint8_t code) {
  static const auto values = [] {
    std::array<float, 256> table{};
    for (size_t i = 0; i < table.size(); ++i)
      table.at(i) = static_cast<float>(std::bit_cast<Fp8>(static_cast<uint8_t>(i)));
    return table;
  }();
  return values.at(code);
}

struct Layout {
  cudaDataType type;
  int64_t rows;
  int64_t cols;
  int64_t leading;
  int32_t batch = 1;
  int64_t batch_step = 0;

  bool is_fp8() const { return type == CUDA_R_8F_E4M3 || type == CUDA_R_8F_E5M2; }
  int64_t element_bytes() const { return type == CUDA_R_32F ? 4 : is_fp8() ? 1 : 2; }
  int64_t bytes() const { return ((batch - 1) * batch_step + (cols - 1) * leading + rows) * element_bytes(); }
  /// Where one matrix of the batch starts.
  const void* item(const void* data, int64_t index) const {
    return static_cast<const std::byte*>(data) + index * batch_step * element_bytes();
  }
  void* item(void* data, int64_t index) const {
    return static_cast<std::byte*>(data) + index * batch_step * element_bytes();
  }
  float get(const void* data, int64_t row, int64_t col) const {
    const int64_t at = col * leading + row;
    if (type == CUDA_R_32F) return static_cast<const float*>(data)[at];
    if (type == CUDA_R_16BF) return static_cast<float>(static_cast<const BFloat16*>(data)[at]);
    if (type == CUDA_R_16F) return static_cast<float>(static_cast<const Float16*>(data)[at]);
    const uint8_t code = static_cast<const uint8_t*>(data)[at];
    return type == CUDA_R_8F_E4M3 ? fp8_value<__nv_fp8_e4m3>(code) : fp8_value<__nv_fp8_e5m2>(code);
  }
  void set(void* data, int64_t row, int64_t col, float value) const {
    if (type == CUDA_R_32F) {
      static_cast<float*>(data)[col * leading + row] = value;
    } else if (type == CUDA_R_16F) {
      static_cast<Float16*>(data)[col * leading + row] = Float16(value);
    } else {
      static_cast<BFloat16*>(data)[col * leading + row] = BFloat16(value);
    }
  }
};

/// The attributes that may be set, with their sizes and defaults.
struct Attributes {
  struct Entry {
    size_t bytes;
    uint64_t value;
  };
  std::map<int, Entry> entries;

  uint64_t operator[](int name) const { return entries.at(name).value; }
  cublasStatus_t set(int name, const void* value, size_t bytes) {
    require_rule(entries.contains(name) && entries.at(name).bytes == bytes, "an attribute has a type of its own");
    entries.at(name).value = 0;
    std::memcpy(&entries.at(name).value, value, bytes);
    return CUBLAS_STATUS_SUCCESS;
  }
};

constexpr std::array kAlignments = {
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};

template <class T>
T& as(void* handle) {
  return *static_cast<T*>(handle);
}

template <class Handle, class T>
cublasStatus_t create(Handle* handle, const T& value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t destroy(void* handle) {
  delete static_cast<T*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

/// What an algorithm's opaque words hold, after the four alignments.
constexpr size_t kWorkspaceWord = kAlignments.size();
constexpr size_t kSplitsWord = kWorkspaceWord + 1;
/// The algorithm in place i of the ranking splits the depth into i + 1 parts, and rounds each part's sum to fp32.
constexpr int kAlgorithms = 3;

/// The rows of the result that are summed together, in four registers.
constexpr int64_t kPanel = 8;
using TwoDoubles = double __attribute__((vector_size(16)));

/// Σ panel[k, ·] × column[k], in the order of k.
std::array<double, kPanel> dot_panel(const double* panel, const double* column, Range terms) {
  struct {
    TwoDoubles first, second, third, fourth;
  } sums{};
  for (int64_t k = terms.begin; k < terms.end; ++k) {
    const double* row = panel + k * kPanel;
    const double factor = column[k];
    sums.first += TwoDoubles{row[0], row[1]} * factor;
    sums.second += TwoDoubles{row[2], row[3]} * factor;
    sums.third += TwoDoubles{row[4], row[5]} * factor;
    sums.fourth += TwoDoubles{row[6], row[7]} * factor;
  }
  return std::bit_cast<std::array<double, kPanel>>(sums);
}

/// The tanh form, which is the one that cuBLASLt documents.
double gelu_of(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

struct Gemm {
  Attributes description;
  Layout a;
  Layout b;
  Layout c;
  Layout d;
  bool transposes_a = description[CUBLASLT_MATMUL_DESC_TRANSA] == CUBLAS_OP_T;
  bool transposes_b = description[CUBLASLT_MATMUL_DESC_TRANSB] == CUBLAS_OP_T;
  uint64_t epilogue = description[CUBLASLT_MATMUL_DESC_EPILOGUE];
  bool applies_gelu = epilogue == CUBLASLT_EPILOGUE_GELU_AUX || epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
  bool applies_gelu_slope = epilogue == CUBLASLT_EPILOGUE_DGELU;
  bool has_bias = epilogue == CUBLASLT_EPILOGUE_BIAS || epilogue == CUBLASLT_EPILOGUE_GELU_AUX_BIAS;
  bool accumulates_fast = description[CUBLASLT_MATMUL_DESC_FAST_ACCUM] != 0;
  void* aux_data = std::bit_cast<void*>(description[CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER]);
  Layout aux = {d.type, d.rows, d.cols, static_cast<int64_t>(description[CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD])};
  int64_t depth = transposes_a ? a.rows : a.cols;
  const void* bias = std::bit_cast<const void*>(description[CUBLASLT_MATMUL_DESC_BIAS_POINTER]);
  std::array<const float*, 2> scales = {std::bit_cast<const float*>(description[CUBLASLT_MATMUL_DESC_A_SCALE_POINTER]),
                                        std::bit_cast<const float*>(description[CUBLASLT_MATMUL_DESC_B_SCALE_POINTER])};

  bool has_aux() const { return applies_gelu || applies_gelu_slope; }

  void check_fp8() const {
    require_rule(machine().architecture >= 89, "FP8 needs sm_89");
    require_rule(b.is_fp8() && (a.type == CUDA_R_8F_E4M3 || b.type == CUDA_R_8F_E4M3),
                 "both operands must be FP8, and one of them E4M3");
    require_rule(c.type == d.type && !d.is_fp8(), "only results of 16 and 32 bits are emulated");
    require_rule(!has_bias || d.type != CUDA_R_32F, "the bias of an FP8 GEMM cannot be fp32");
    require_rule(transposes_a && !transposes_b, "FP8 needs the TN layout");
    require_rule(!has_aux(), "GELU is not emulated in FP8");
    for (const Layout& layout : {a, b, c, d}) {
      require_rule(layout.rows * layout.element_bytes() % 16 == 0 && layout.leading * layout.element_bytes() % 16 == 0,
                   "FP8 needs columns and leading dimensions that are multiples of 16 bytes");
    }
  }

  void check() const {
    if (a.is_fp8()) {
      check_fp8();
    } else {
      require_rule(a.type == b.type && c.type == d.type && (d.type == a.type || d.type == CUDA_R_32F),
                   "the types must be a supported set");
      require_rule(scales[0] == nullptr && scales[1] == nullptr, "only FP8 operands have scales");
      require_rule(!accumulates_fast, "only FP8 has fast accumulation");
    }
    require_rule(epilogue == CUBLASLT_EPILOGUE_DEFAULT || has_bias || has_aux(), "that epilogue is not emulated");
    require_rule(!has_aux() || (aux_data != nullptr && aux.leading >= aux.rows && aux.leading % 8 == 0),
                 "GELU's input needs a leading dimension that is a multiple of 8, and at least the rows");
    require_rule((transposes_a ? a.cols : a.rows) == d.rows && (transposes_b ? b.rows : b.cols) == d.cols &&
                     (transposes_b ? b.cols : b.rows) == depth && c.rows == d.rows && c.cols == d.cols,
                 "the shapes must agree");
    require_rule(a.batch == d.batch && b.batch == d.batch && c.batch == d.batch, "the batch counts must agree");
    require_rule(d.batch == 1 || epilogue == CUBLASLT_EPILOGUE_DEFAULT, "a batch's epilogue is not emulated");
  }

  /// Column-major, and before the scales. Each operand is widened once.
  std::vector<double> sums(const void* a_data, const void* b_data, int64_t splits) const {
    std::vector<double> columns(d.cols * depth);
    for (int64_t col = 0; col < d.cols; ++col) {
      for (int64_t k = 0; k < depth; ++k)
        columns[col * depth + k] = transposes_b ? b.get(b_data, col, k) : b.get(b_data, k, col);
    }
    std::vector<double> result(d.rows * d.cols);
    std::vector<double> panel(depth * kPanel);
    for (int64_t first = 0; first < d.rows; first += kPanel) {
      const int64_t count = std::min(kPanel, d.rows - first);
      for (int64_t i = 0; i < count; ++i) {
        for (int64_t k = 0; k < depth; ++k)
          panel[k * kPanel + i] = transposes_a ? a.get(a_data, k, first + i) : a.get(a_data, first + i, k);
      }
      for (int64_t col = 0; col < d.cols; ++col) {
        for (int64_t split = 0; split < splits; ++split) {
          const auto part = dot_panel(panel.data(), &columns[col * depth], even_part(depth, splits, split));
          for (int64_t i = 0; i < count; ++i)
            result[col * d.rows + first + i] += splits > 1 ? static_cast<float>(part[i]) : part[i];
        }
      }
    }
    return result;
  }

  double scaled(double sum) const {
    constexpr uint64_t kFourteenBits = ~uint64_t{0} << 39U;  // about what FP8's tensor cores keep of a sum
    if (accumulates_fast) sum = std::bit_cast<double>(std::bit_cast<uint64_t>(sum) & kFourteenBits);
    for (const float* scale : scales) sum *= scale != nullptr ? *scale : 1.0;
    const Fault fault = machine().fault;
    return fault == Fault::wrong_matmul || (fault == Fault::wrong_fp8_matmul && a.is_fp8()) ? 1.25 * sum : sum;
  }

  double after_epilogue(double value, int64_t row, int64_t col) const {
    if (has_bias) value += d.get(bias, row, 0);
    if (applies_gelu_slope) {
      const double x = aux.get(aux_data, row, col);
      return value * (gelu_of(x + 1e-6) - gelu_of(x - 1e-6)) / 2e-6;
    }
    if (!applies_gelu) return value;
    aux.set(aux_data, row, col, static_cast<float>(value));
    return gelu_of(value);
  }
};

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "an emulated status"; }
size_t cublasLtGetVersion() { return CUBLAS_VERSION; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) { return destroy<Layout>(layout); }
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) { return destroy<Attributes>(description); }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Attributes>(preference);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t leading) {
  require_rule(leading >= static_cast<int64_t>(rows), "the leading dimension must be at least the rows");
  const Layout made{type, static_cast<int64_t>(rows), static_cast<int64_t>(cols), leading};
  require_rule(type == CUDA_R_32F || type == CUDA_R_16BF || type == CUDA_R_16F || made.is_fp8(),
               "only fp32, bf16, fp16 and FP8 are emulated");
  return create(layout, made);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout, cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, size_t bytes) {
  const bool is_count = name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT;
  require_rule(is_count || name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, "only strided batches are emulated");
  require_rule(bytes == (is_count ? sizeof(int32_t) : sizeof(int64_t)), "an attribute has a type of its own");
  std::memcpy(is_count ? static_cast<void*>(&as<Layout>(layout).batch) : &as<Layout>(layout).batch_step, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description, cublasComputeType_t compute,
                                        cudaDataType_t scale) {
  require_rule(compute == CUBLAS_COMPUTE_32F && scale == CUDA_R_32F, "only fp32 arithmetic is emulated");
  return create(description, Attributes{{{CUBLASLT_MATMUL_DESC_TRANSA, {4, CUBLAS_OP_N}},
                                         {CUBLASLT_MATMUL_DESC_TRANSB, {4, CUBLAS_OP_N}},
                                         {CUBLASLT_MATMUL_DESC_EPILOGUE, {4, CUBLASLT_EPILOGUE_DEFAULT}},
                                         {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, {8, 0}},
                                         {CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, {8, 0}},
                                         {CUBLASLT_MATMUL_DESC_FAST_ACCUM, {1, 0}},
                                         {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, {8, 0}},
                                         {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, {8, 0}},
                                         {CUBLASLT_MATMUL_DESC_BIAS_POINTER, {8, 0}}}});
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  Attributes attributes{{{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, {8, 0}},
                         {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, {4, CUBLASLT_REDUCTION_SCHEME_MASK}}}};
  for (const auto name : kAlignments) attributes.entries[name] = {4, 256};
  return create(preference, attributes);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description, cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t bytes) {
  return as<Attributes>(description).set(name, value, bytes);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name, const void* value,
                                                    size_t bytes) {
  return as<Attributes>(preference).set(name, value, bytes);
}

/// Each algorithm that it offers needs all the alignment and workspace that it was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results, int* found) {
  Gemm{as<Attributes>(description), as<Layout>(a), as<Layout>(b), as<Layout>(c), as<Layout>(d)}.check();
  const auto& promised = as<Attributes>(preference);
  require_rule(wanted > 0, "at least one algorithm must be asked for");
  *found = std::min(wanted, kAlgorithms);
  for (int place = 0; place < *found; ++place) {
    cublasLtMatmulHeuristicResult_t& result = results[place];
    for (size_t i = 0; i < kAlignments.size(); ++i) result.algo.data[i] = promised[kAlignments.at(i)];
    result.algo.data[kWorkspaceWord] = result.workspaceSize = promised[CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES];
    result.algo.data[kSplitsWord] = place + 1;
  }
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void* c,
                              cublasLtMatrixLayout_t c_layout, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t* algorithm, void* workspace, size_t workspace_bytes,
                              cudaStream_t stream) {
  const Gemm p{as<Attributes>(description), as<Layout>(a_layout), as<Layout>(b_layout), as<Layout>(c_layout),
               as<Layout>(d_layout)};
  p.check();
  const std::array<std::pair<const void*, Layout>, 4> operands = {{{a, p.a}, {b, p.b}, {c, p.c}, {d, p.d}}};
  for (size_t i = 0; i < operands.size(); ++i) {
    require_device_memory(operands.at(i).first, operands.at(i).second.bytes());
    const auto second = std::bit_cast<uintptr_t>(operands.at(i).second.item(operands.at(i).first, 1));
    require_rule((std::bit_cast<uintptr_t>(operands.at(i).first) | second) % algorithm->data[i] == 0,
                 "an operand must be aligned as the heuristic assumed");
    require_rule(!p.a.is_fp8() || std::bit_cast<uintptr_t>(operands.at(i).first) % 16 == 0,
                 "FP8 needs matrices that are aligned to 16 bytes");
  }
  require_rule(workspace_bytes >= algorithm->data[kWorkspaceWord] && std::bit_cast<uintptr_t>(workspace) % 256 == 0,
               "the workspace must suffice, and be aligned to 256 bytes");
  require_device_memory(workspace, static_cast<int64_t>(workspace_bytes));
  if (p.has_bias) require_device_memory(p.bias, p.d.rows * p.d.element_bytes());
  if (p.has_aux()) require_device_memory(p.aux_data, p.aux.bytes());
  for (const float* scale : p.scales) {
    if (scale != nullptr) require_device_memory(scale, sizeof(float));
    require_rule(std::bit_cast<uintptr_t>(scale) % 16 == 0, "a scale must be aligned to 16 bytes");
  }

  ++machine().launches;
  const auto splits = static_cast<int64_t>(algorithm->data[kSplitsWord]);
  enqueue(stream, [=, scale = *static_cast<const float*>(alpha), keep = *static_cast<const float*>(beta)] {
    std::memset(workspace, 0xFF, std::min<size_t>(workspace_bytes, 4096));
    for (int64_t i = 0; i < p.d.batch; ++i) {
      const std::vector<double> sums = p.sums(p.a.item(a, i), p.b.item(b, i), splits);
      for (int64_t col = 0; col < p.d.cols; ++col) {
        for (int64_t row = 0; row < p.d.rows; ++row) {
          const double kept = keep != 0 ? keep * p.c.get(p.c.item(c, i), row, col) : 0.0;
          const double value = scale * p.scaled(sums[col * p.d.rows + row]) + kept;
          p.d.set(p.d.item(d, i), row, col, static_cast<float>(p.after_epilogue(value, row, col)));
        }
      }
    }
  });
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
