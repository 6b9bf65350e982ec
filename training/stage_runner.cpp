#include "training/stage_runner.h"

#include <utility>

#include "core/error.h"

namespace lockstep {

Buffer StageRunner::compute(const Action& action, Buffer message) {
  if (action.kind != Action::Kind::forward) return backward(action, std::move(message));
  return teacher_ ? forward_with_teacher(*teacher_, action, std::move(message)) : forward(action, std::move(message));
}

Buffer StageRunner::forward(const Action& action, Buffer input, const OutputHead::Teacher* teacher) {
  Stage& stage = chunks_[action.chunk];
  const bool trains = settings_.reducer != nullptr;
  InFlight flight{Microbatch(context_, batches_[action.microbatch], settings_.use)};
  Buffer output = stage.forward(std::move(input), flight.batch, trains ? &flight.saved : nullptr);

  // The last stage computes the loss. In training the output head's backward pass runs here too, so that the logits
  // need not be kept.
  if (stage.has_head()) {
    const std::optional<Stage::Sink> sink = trains ? std::optional(sink_for(action)) : std::nullopt;
    const auto at_head = [&](const OutputHead& head) {
      return settings_.at_head({head, std::exchange(output, {}), flight.batch, batches_[action.microbatch], teacher});
    };
    flight.d_output = stage.run_head(at_head, sink);
  }
  flight.batch.end_observation();
  if (trains) in_flight_.emplace(std::pair(action.chunk, action.microbatch), std::move(flight));
  return output;
}

Buffer StageRunner::forward_with_teacher(const ModelChunks& teacher, const Action& action, Buffer message) {
  Backend& backend = context_.backend;
  const int64_t width = context_.spec.hidden_size;
  const int64_t teacher_width = teacher.context.spec.hidden_size;
  const auto unpack = [&](int64_t first, int64_t cols) {
    Buffer part = message ? allocate(message.rows(), cols) : Buffer();
    if (part) backend.run(ops::Convert{message.slice_cols(first, cols), part});
    return part;
  };
  Buffer x = unpack(0, width);
  Buffer teacher_x = unpack(width, teacher_width);
  message = {};

  Stage& stage = teacher.stages[action.chunk];
  const Microbatch batch(teacher.context, batches_[action.microbatch], {});
  teacher_x = stage.forward(std::move(teacher_x), batch, nullptr);
  if (stage.has_head()) {
    const auto with_its_head = [&](const OutputHead& head) {
      const OutputHead::Teacher output{head, teacher_x, batch};
      return forward(action, std::move(x), &output);
    };
    return stage.run_head(with_its_head, std::nullopt);
  }
  const Buffer y = forward(action, std::move(x));
  Buffer both = allocate(y.rows(), width + teacher_width);
  backend.run(ops::Convert{y, both.slice_cols(0, width)});
  backend.run(ops::Convert{teacher_x, both.slice_cols(width, teacher_width)});
  return both;
}

Buffer StageRunner::backward(const Action& action, Buffer d_output) {
  const auto entry = in_flight_.find({action.chunk, action.microbatch});
  require(entry != in_flight_.end(), "{} has had no forward pass for training", describe(action));
  const Stage& stage = chunks_[action.chunk];
  InFlight& flight = entry->second;
  Buffer d_input;
  // `backward` computes both the input gradient (dgrad) and the weight gradients (wgrad). The zero-bubble schedule
  // splits it into `backward_input` and a later `backward_weight`, and the activations are kept until that one.
  if (action.kind == Action::Kind::backward_weight) {
    stage.backward_weight(flight.batch, std::move(flight.saved), sink_for(action));
  } else {
    const WeightGradients when = action.kind == Action::Kind::backward ? WeightGradients::now : WeightGradients::later;
    d_input = stage.backward_input(std::move(flight.d_output ? flight.d_output : d_output), flight.batch, flight.saved,
                                   when, sink_for(action));
  }
  if (action.kind != Action::Kind::backward_input) in_flight_.erase(entry);
  return d_input;
}

Buffer StageRunner::allocate_message(const Action& receive) {
  const bool has_teacher = teacher_ && receive.kind == Action::Kind::receive_activation;
  return allocate(Microbatch::residual_tokens(context_, batches_[receive.microbatch], settings_.use),
                  context_.spec.hidden_size + (has_teacher ? teacher_->context.spec.hidden_size : 0));
}

Buffer StageRunner::allocate(int64_t rows, int64_t cols) const {
  return context_.backend.allocate({"pipeline message", MemoryCategory::communication}, context_.dtype, rows, cols);
}

}  // namespace lockstep
