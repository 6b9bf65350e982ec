#pragma once

#include <array>

#include "model/experts/experts.h"
#include "model/experts/rounds.h"
#include "model/microbatch.h"

namespace lockstep {

/// Takes each token to the experts that it chose, and brings their outputs back.
///
/// The choices are sorted by expert. On one expert rank that is all, and the host never learns the routing. On several,
/// the ranks all-gather their counts, which the host must wait for, and exchange the rows in rounds (see
/// model/experts/rounds.h). One round's messages overlap the next one's GEMMs.
///
/// No buffer's size depends on the routing. The first two rounds have room for 1.25 times a rank's even share, and keep
/// their activations. A rank that gets more takes further rounds, and the backward pass sends their inputs again and
/// repeats their first GEMM.
class Dispatcher {
 public:
  static constexpr size_t kKeptRounds = 2;

  struct Saved {
    std::vector<ExchangeRound> rounds;  ///< a recomputed forward pass takes them over, and so does not wait
    Buffer rows;                        ///< int32 [tokens, chosen]: each choice's row of `outputs`
    Buffer offsets;
    Buffer outputs;  ///< [tokens × chosen, hidden]: the experts' outputs, sorted by expert
    std::array<Buffer, kKeptRounds> inputs;
    std::array<Buffer, kKeptRounds> pre_activations;
  };

  Dispatcher(const ModelContext& context, const MixtureSpec& spec, const std::string& name);

  Unit unit() const { return experts_.unit(); }

  // Both passes are collective over the expert group. x is [tokens, hidden].

  /// Writes `saved.rows` and `saved.outputs`, for each token's `choices`.
  void forward(const Tensor& x, const Tensor& choices, const RoutedTokens& tokens, Saved& saved) const;
  /// `saved.outputs` must hold their gradient. Replaces that with the gradient of each choice's input, and adds to the
  /// experts' gradients.
  void backward(const Tensor& x, const RoutedTokens& tokens, Saved& saved) const;

 private:
  using Ticket = Communicator::Ticket;
  /// The experts' work in round number `round`, whose rows are in `buffer`, and must be left there.
  using Work = FunctionRef<void(size_t round, const ops::RowGroups& groups, const Tensor& buffer)>;
  enum class Way : std::uint8_t { out, back };

  /// The most rows that this rank's experts get in a round.
  int64_t capacity(const RoutedTokens& tokens) const;
  std::vector<ExchangeRound> agree_on_rounds(const Saved& saved, const RoutedTokens& tokens) const;
  /// For each round: `fetch` starts to bring its rows, `work` computes, and the result goes back into `saved.outputs`.
  void run_rounds(const Saved& saved, const RoutedTokens& tokens,
                  FunctionRef<Ticket(size_t round, const Tensor& buffer)> fetch, Work work) const;
  /// Starts to move a round's rows between this rank's `sorted` choices and the experts' `buffer`.
  Ticket exchange(const ExchangeRound& round, Way way, const Tensor& sorted, const Tensor& buffer) const;

  const ModelContext& context_;
  Communicator& group_;
  RouterSpec router_;
  Experts experts_;
};

}  // namespace lockstep
