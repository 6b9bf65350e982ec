// The sums over tokens that make the parameters' gradients: in fp32, or in a bitwise run in fixed point.
#pragma once

#include "model/microbatch.h"

namespace lockstep {

/// A slot's fp32 gradient, for an op that fuses a sum over tokens into its own kernel. It is absent if the slot has no
/// gradient, and in a bitwise run, where such a sum is an op of its own.
Tensor fusable_gradient(const ModelContext& context, const Slot& slot);

/// A matrix's gradient [out, in] += d_yᵀ x, from d_y [tokens, out] and x [tokens, in]. The tokens must be whole leaves
/// of `batch`.
void add_matrix_gradient(const ModelContext& context, const Slot& matrix, const Tensor& d_y, const Tensor& x,
                         const Microbatch& batch);

/// A bias's gradient += the sum of d_y's rows. It does nothing if the slot has no gradient.
void add_bias_gradient(const ModelContext& context, const Slot& bias, const Tensor& d_y);

/// An embedding's gradient: row ids[t] − first_id += d_y[t], for the ids that fall on these `rows` of the slot.
void add_table_gradient(const ModelContext& context, const Slot& table, Range rows, int64_t first_id, const Tensor& ids,
                        const Tensor& d_y);

}  // namespace lockstep
