#pragma once

#include <vector>

#include "model/context.h"

namespace lockstep {

/// A tensor that is either a view of another, or a copy that this object owns.
class Gathered : public Tensor {
 public:
  Gathered() = default;
  explicit Gathered(const Tensor& view) : Tensor(view) {}
  Gathered(Buffer memory, const Tensor& view) : Tensor(view), memory_(std::move(memory)) {}

 private:
  Buffer memory_;
};

/// The inner dimension of a GEMM, where a group of ranks has split it.
///
/// Ordinarily each rank multiplies its own part of the depth, and a collective adds the partial results. The order of
/// that sum depends on the number of ranks. So in a bitwise run the ranks gather the whole depth of both operands, and
/// each computes only its own columns of the result, exactly as a single rank would. The other columns are zeros, which
/// makes the same collective a concatenation. The FLOPs are divided as before, but there is more traffic.
///
/// Outside a bitwise run nothing is gathered, and a rank's own columns are all of them.
class SplitDepth {
 public:
  /// One of the pieces that lie side by side along the depth, such as Q, K and V.
  struct Part {
    int64_t global;  ///< its length in the whole model
    int64_t width;   ///< its length on each rank, with any padding
    int copies = 1;  ///< so many neighbouring ranks hold the same range, and only the first of them counts
  };

  /// A depth that is not split.
  explicit SplitDepth(const ModelContext& context) : context_(context) {}
  SplitDepth(const ModelContext& context, Communicator& group, std::vector<Part> parts);

  /// The columns that this rank computes, of a result that has `cols`. There may be none.
  Range own_columns(int64_t cols) const;
  /// Allocates the result [tokens, cols], with zeros in any columns that other ranks compute.
  Buffer allocate_result(std::string_view name, int64_t tokens, int64_t cols) const;

  // The functions below return an operand with the whole depth, and are collective over the group.

  /// For `x` [rows, this rank's depth].
  Gathered whole_rows(const Tensor& x) const { return gather(x, Along::rows, false); }
  /// For `x` [this rank's depth, cols].
  Gathered whole_columns(const Tensor& x) const { return gather(x, Along::columns, false); }
  /// Like `whole_rows` and `whole_columns`, for a weight, of which a rank needs only the rows or the columns that make
  /// its `own_columns` of the result.
  Gathered own_whole_rows(const Tensor& weight) const { return gather(weight, Along::rows, true); }
  Gathered own_whole_columns(const Tensor& weight) const { return gather(weight, Along::columns, true); }

 private:
  /// The direction in which the depth runs.
  enum class Along : std::uint8_t { rows, columns };

  bool exchanges() const { return group_ != nullptr && group_->size() > 1; }
  Gathered gather(const Tensor& local, Along along, bool only_own) const;
  /// Copies the parts that `rank` has sent into their places.
  void unpack(const Tensor& piece, int rank, const Tensor& whole, Along along) const;

  const ModelContext& context_;
  Communicator* group_ = nullptr;  ///< null: nothing is gathered
  std::vector<Part> parts_;
  int64_t depth_ = 0;  ///< in the whole model
};

}  // namespace lockstep
