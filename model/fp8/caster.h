// The FP8 copies of the linear layers' operands, under either recipe.
//
// An FP8 GEMM needs the reduction dimension contiguous in both operands. A linear layer's input, weight and output
// gradient each enter two of its three GEMMs, once as they are and once transposed, so one cast can write both copies.
#pragma once

#include <map>
#include <optional>

#include "model/fp8/scaling.h"

namespace lockstep {

/// Which FP8 copies of a [rows, cols] matrix are wanted.
struct Fp8Copies {
  bool plain = false;
  bool transposed = false;
};

/// The FP8 copies of one bf16 matrix that exist so far. They share a scale.
struct Fp8Operand {
  Buffer plain;       ///< [rows, cols], with the columns padded to a multiple of 16
  Buffer transposed;  ///< [cols, rows], padded likewise
  Tensor unscale;     ///< fp32 [1, 1]: 1 / scale, by which a GEMM multiplies its result
  Buffer scalars;     ///< with tensorwise scaling, the matrix's amax and `unscale`
};

/// What a linear layer asks of the op that makes one of its operands, so that the FP8 cast is fused into that op.
struct CastRequest {
  ops::Fp8Cast cast;
  bool needs_values = true;  ///< false: only the FP8 copies are read, so the op need not write its bf16 result
};

class Fp8Caster {
 public:
  Fp8Caster(Backend& backend, const Fp8Recipe& recipe, int64_t linears);

  const Fp8Recipe& recipe() const { return recipe_; }
  /// Null with tensorwise scaling, which remembers nothing between steps.
  Fp8Scaling* delayed_scaling() { return delayed_ ? &*delayed_ : nullptr; }

  /// Returns the cast to fuse into the op that makes a [rows, cols] operand. With delayed scaling that cast writes the
  /// FP8 copies. With tensorwise scaling it can only find the amax, and `complete` writes the copies.
  ops::Fp8Cast prepare(Fp8Operand& operand, Fp8Site site, int64_t rows, int64_t cols, Fp8Copies copies) const;
  /// Casts `values` into whichever of `copies` the operand still lacks. If it lacks none, `values` may be absent.
  void complete(Fp8Operand& operand, Fp8Site site, const Tensor& values, Fp8Copies copies) const;

  /// Returns a weight in FP8, with at least `copies`. It is cached for the whole step if the recipe caches weights, and
  /// is otherwise cast into `uncached`.
  const Fp8Operand& weight(int64_t linear, const Tensor& values, Fp8Copies copies, Fp8Operand& uncached);

  /// For a bitwise run, which multiplies in bf16: returns `values` rounded to FP8's precision. A tensor's amax depends
  /// on how it is sharded, so current scaling takes one scale for each vector along the GEMM's depth instead: for each
  /// row, or if `column_leaves` is given, for each leaf of each column.
  Buffer rounded(Fp8Site site, const Tensor& values, std::optional<ops::Leaves> column_leaves = std::nullopt) const;

  /// Empties the cache of FP8 weights. Call it before the weights or their scales change.
  void forget_weights() { weights_.clear(); }

 private:
  void allocate(Fp8Operand& operand, Fp8Site site, int64_t rows, int64_t cols, Fp8Copies copies,
                ops::Fp8Cast& cast) const;
  /// Allocates the operand's `scalars`, and returns a cast that only finds its amax.
  ops::Fp8Cast start_amax(Fp8Operand& operand) const;

  Backend& backend_;
  Fp8Recipe recipe_;
  std::optional<Fp8Scaling> delayed_;
  std::map<int64_t, Fp8Operand> weights_;  ///< the cache of FP8 weights, by linear layer number
};

}  // namespace lockstep
