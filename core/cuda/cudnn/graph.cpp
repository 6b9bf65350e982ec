#include "core/cuda/cudnn/graph.h"

#include <cudnn_frontend.h>

#include <cmath>
#include <cstdlib>

#include "core/error.h"

namespace lockstep::cuda {
namespace {

namespace fe = cudnn_frontend;
using Node = std::shared_ptr<fe::graph::Tensor_attributes>;

// The UIDs by which a call's pointers are bound to the graph's tensors.
constexpr int64_t kLengthsId = 1;
constexpr int64_t kKeyLengthsId = 2;
constexpr int64_t kLseId = 3;
constexpr int64_t kFirstDataId = 10;
constexpr int64_t kFirstOffsetsId = 30;

void check_graph(fe::error_t status) {
  if (status.is_bad()) fail("{}", status.get_message());
}

fe::DataType_t type_of(const GraphShape& shape) {
  return shape.dtype == DType::fp16 ? fe::DataType_t::HALF : fe::DataType_t::BFLOAT16;
}

void compile(fe::graph::Graph& graph) {
  check_graph(graph.create_execution_plans({fe::HeurMode_t::A}));
  check_graph(graph.check_support());
  check_graph(graph.build_plans());
}

using SharedGraph = std::shared_ptr<fe::graph::Graph>;
namespace modifiers = fe::graph::attn::score_modifiers;

/// The soft cap on the scaled scores. The front end's own helper takes TANH_BWD, which cuDNN lacks on Ampere and
/// sm_120.
class SoftCap {
 public:
  SoftCap(fe::graph::Graph& graph, float cap) : cap_(graph.tensor(cap)), inverse_(graph.tensor(1 / cap)) {}

  Node forward(fe::graph::Graph& graph, const Node& scores) {
    tanh_ = graph.pointwise(graph.pointwise(scores, inverse_, mode(Mode::MUL)), mode(Mode::TANH_FWD));
    return graph.pointwise(tanh_, cap_, mode(Mode::MUL));
  }
  /// d × (1 − tanh²), in the graph that has had `forward`.
  Node backward(fe::graph::Graph& graph, const Node& d_scores) const {
    const Node square = graph.pointwise(tanh_, tanh_, mode(Mode::MUL));
    const Node slope = graph.pointwise(graph.pointwise(square, mode(Mode::NEG)), graph.tensor(1.0F), mode(Mode::ADD));
    return graph.pointwise(d_scores, slope, mode(Mode::MUL));
  }

 private:
  using Mode = fe::PointwiseMode_t;

  static fe::graph::Pointwise_attributes mode(Mode mode) { return fe::graph::Pointwise_attributes().set_mode(mode); }

  Node cap_;
  Node inverse_;
  Node tanh_;
};

class Builder {
 public:
  Builder(fe::graph::Graph& graph, const GraphShape& shape)
      : graph_(graph),
        shape_(shape),
        call_(shape.call),
        cap_(call_.soft_cap > 0 ? std::make_shared<SoftCap>(graph, call_.soft_cap) : nullptr) {}

  void forward() {
    fe::graph::SDPA_attributes attributes;

    const auto [out, lse] = graph_.sdpa(input(Operand::q), input(Operand::k), input(Operand::v),
                                        masked(attributes).set_generate_stats(true));
    output(out, Operand::out);
    describe_lse(lse->set_output(true));
  }

  // No max_total_seq_len is set: with it, the front end sizes the gradients of grouped KV heads by the stride of the
  // fused QKV tensor, which takes several times the memory.
  void backward() {
    fe::graph::SDPA_backward_attributes attributes;
    if (cap_) {
      attributes.set_score_mod_bprop(
          [cap = cap_](const SharedGraph& graph, const Node& d_scores) { return cap->backward(*graph, d_scores); });
    }
    masked(attributes).set_deterministic_algorithm(call_.pass != CudnnCall::Pass::backward_atomic);
    fe::graph::Tensor_attributes lse;
    describe_lse(lse);
    const auto [d_q, d_k, d_v] =
        graph_.sdpa_backward(input(Operand::q), input(Operand::k), input(Operand::v), input(Operand::out),
                             input(Operand::d_out), graph_.tensor(lse), attributes);
    output(d_q, Operand::d_q);
    output(d_k, Operand::d_k);
    output(d_v, Operand::d_v);
  }

 private:
  template <class Attributes>
  Attributes& masked(Attributes& attributes) {
    attributes.set_attn_scale(call_.scale);
    const bool has_lengths = call_.kind != CudnnCall::Entries::sequences;
    const Node lengths = has_lengths ? integers(kLengthsId, call_.entries, fe::DataType_t::INT32) : nullptr;
    const Node key_lengths = has_lengths ? integers(kKeyLengthsId, call_.entries, fe::DataType_t::INT32) : nullptr;
    if (has_lengths) attributes.set_seq_len_q(lengths).set_seq_len_kv(key_lengths);
    if (cap_) return attributes.set_score_mod(cap_and_mask(lengths, key_lengths));

    attributes.set_causal_mask(true).set_padding_mask(has_lengths);
    // A query sees the keys with key + bound > query, so the bound counts the query's own token, as a window does.
    if (call_.window > 0) attributes.set_diagonal_band_left_bound(static_cast<int>(call_.window));
    return attributes;
  }

  /// A function of the scores replaces the front end's own masks, so it builds the same ones, in their order.
  std::function<Node(SharedGraph, Node)> cap_and_mask(const Node& lengths, const Node& key_lengths) const {
    return [=, cap = cap_, call = call_](const SharedGraph& graph, Node scores) {
      scores = cap->forward(*graph, scores);
      if (lengths) scores = modifiers::padding_mask(graph, scores, key_lengths, lengths);
      return modifiers::sliding_window_mask(graph, scores, fe::DiagonalAlignment_t::TOP_LEFT,
                                            call.window > 0 ? std::optional(call.window) : std::nullopt, 0, call.length,
                                            call.length, nullptr, nullptr);
    };
  }

  Node integers(int64_t id, int64_t count, fe::DataType_t type) {
    return graph_.tensor(fe::graph::Tensor_attributes()
                             .set_uid(id)
                             .set_dim({count, 1, 1, 1})
                             .set_stride({1, 1, 1, 1})
                             .set_data_type(type));
  }

  /// cuDNN's order of dimensions is [entry, head, token, channel].
  void describe(fe::graph::Tensor_attributes& tensor, Operand operand) {
    const auto index = static_cast<int64_t>(operand);
    const int64_t stride = shape_.strides.at(index);
    tensor.set_uid(kFirstDataId + index)
        .set_dim({call_.entries, shape_.heads_of(operand), call_.length, call_.head_size})
        .set_stride({call_.length * stride, call_.head_size, stride, 1})
        .set_data_type(type_of(shape_));
    if (call_.kind == CudnnCall::Entries::ragged_documents)
      tensor.set_ragged_offset(integers(kFirstOffsetsId + index, call_.entries + 1, fe::DataType_t::INT64));
  }

  void describe_lse(fe::graph::Tensor_attributes& tensor) const {
    tensor.set_uid(kLseId)
        .set_dim({call_.entries, call_.heads, call_.length, 1})
        .set_stride({call_.heads * call_.length, call_.length, 1, 1})
        .set_data_type(fe::DataType_t::FLOAT);
  }

  Node input(Operand operand) {
    fe::graph::Tensor_attributes tensor;
    describe(tensor, operand);
    return graph_.tensor(tensor);
  }
  void output(const Node& node, Operand operand) { describe(node->set_output(true), operand); }

  fe::graph::Graph& graph_;
  const GraphShape& shape_;
  const CudnnCall& call_;
  std::shared_ptr<SoftCap> cap_;  ///< null without one
};

}  // namespace

struct AttentionGraph::State {
  fe::graph::Graph graph;
};

AttentionGraph::AttentionGraph(const GraphShape& shape, int architecture) : state_(std::make_unique<State>()) {
  // The front end has no attribute for Hopper's ordered backward pass. It chooses that pass wherever the scores'
  // gradients would exceed this limit, which is where plan_cudnn_call has chosen it too.
  static const int limit_is_set =
      setenv("CUDNN_FRONTEND_ATTN_DP_WORKSPACE_LIMIT", std::to_string(kMostScoreBytes).c_str(), 1);
  require(limit_is_set == 0, "cannot set CUDNN_FRONTEND_ATTN_DP_WORKSPACE_LIMIT in the environment");

  fe::graph::Graph& graph = state_->graph;
  graph.set_io_data_type(type_of(shape))
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT)
      .set_sm_version(architecture);
  Builder builder(graph, shape);
  shape.call.is_backward() ? builder.backward() : builder.forward();
  check_graph(graph.validate());
}

AttentionGraph::~AttentionGraph() = default;

void AttentionGraph::build(cudnnHandle_t handle) {
  check_graph(state_->graph.build_operation_graph(handle));
  compile(state_->graph);
}

void AttentionGraph::build_for(std::string_view device_json) {
  const auto device = std::make_shared<fe::DeviceProperties>();
  check_graph(device->deserialize({device_json.begin(), device_json.end()}));
  check_graph(state_->graph.set_device_properties(device).build_operation_graph());
  compile(state_->graph);
}

int64_t AttentionGraph::workspace_bytes() const {
  int64_t bytes = 0;
  check_graph(state_->graph.get_workspace_size(bytes));
  return bytes;
}

void AttentionGraph::run(cudnnHandle_t handle, const GraphArguments& arguments) const {
  std::unordered_map<int64_t, void*> pointers;
  const auto bind = [&pointers](int64_t id, void* pointer) {
    if (pointer != nullptr) pointers[id] = pointer;
  };
  bind(kLseId, arguments.lse);
  bind(kLengthsId, arguments.lengths);
  bind(kKeyLengthsId, arguments.lengths);
  for (int64_t i = 0; i < std::ssize(arguments.data); ++i) {
    bind(kFirstDataId + i, arguments.data.at(i));
    bind(kFirstOffsetsId + i, arguments.offsets.at(i));
  }
  check_graph(state_->graph.execute(handle, pointers, arguments.workspace));
}

}  // namespace lockstep::cuda
