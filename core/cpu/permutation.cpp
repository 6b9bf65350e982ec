// Moving values about: tokens to their experts' rows and back, and columns. Each thread takes a range of tokens.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/permutation.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

LOCKSTEP_ELEMENT int64_t row_of(const Tensor& rows, int64_t token, int64_t k) {
  return rows ? rows.data<int32_t>(token)[k] : token;
}

void permute(const ops::Permute& op, const Tensor& /*workspace*/) {
  const int64_t width = op.in.cols();
  for_each_row(op.in, [&](int64_t token) HWY_ATTR {
    const Row in(op.in, token);
    for (int64_t k = 0; k < op.out.rows() / op.in.rows(); ++k) {
      const int64_t row = row_of(op.rows, token, k);
      if (!op.weights) {
        std::memcpy(op.out.data(row), op.in.data(token), width * size_of(op.in.dtype()));
        continue;
      }
      const Row out(op.out, row);
      const Real weight = op.weights.data<float>(token)[k];
      LaneSums product;
      for_each_vector(width, [&](Lanes at) HWY_ATTR {
        product.add_product(in[at], out[at]);
        out.set(at, in[at] * weight);
      });
      op.d_weights.data<float>(token)[k] = product.total();
    }
  });
}

void combine(const ops::Combine& op, const Tensor& /*workspace*/) {
  const int64_t chosen = op.rows ? op.rows.cols() : 1;
  for_each_row(op.out, [&](int64_t token) HWY_ATTR {
    const Row out(op.out, token);
    for_each_vector(op.out.cols(), [&](Lanes at) HWY_ATTR {
      Real sum = op.accumulate ? out[at] : Real();
      for (int64_t k = 0; k < chosen; ++k) {
        const float weight = op.weights ? op.weights.data<float>(token)[k] : 1;
        sum = mul_add(Row(op.in, row_of(op.rows, token, k))[at], weight, sum);
      }
      out.set(at, sum);
    });
  });
}

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::cpu {
namespace {

template <class T>
void select_columns(const ops::SelectColumns& op) {
  parallel_for(op.out.rows(), op.columns.size(), [&](Range tokens) {
    for (int64_t token = tokens.begin; token < tokens.end; ++token) {
      const T* in = op.in.data<T>(token);
      for (int64_t col = 0; col < op.out.cols(); ++col) {
        float sum = 0;
        for (int64_t term = 0; term < op.columns.rows(); ++term) {
          if (const int32_t from = op.columns.data<int32_t>(term)[col]; from >= 0) sum += static_cast<float>(in[from]);
        }
        op.out.data<T>(token)[col] = T(sum);
      }
    }
  });
}

}  // namespace

LOCKSTEP_DISPATCH(ops::Permute, permute)
LOCKSTEP_DISPATCH(ops::Combine, combine)

void run(const ops::SelectColumns& op, const Tensor& /*workspace*/) {
  if (op.in.dtype() == DType::fp32) return select_columns<float>(op);
  op.in.dtype() == DType::bf16 ? select_columns<BFloat16>(op) : select_columns<Float16>(op);
}

}  // namespace lockstep::cpu
#endif
