// cuDNN's attention graphs as plain loops, from nothing but what the real ones are told: dimensions, strides, offsets
// and lengths. Everything around them, from the cutting into calls to the staging kernels, is the product's own.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#include "core/cuda/cudnn/graph.h"
#include "core/error.h"
#include "tests/emulation/machine.h"

struct cudnnContext {  // NOLINT(readability-identifier-naming): cuDNN's header names it
  cudaStream_t stream = nullptr;
};

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
size_t cudnnGetVersion() { return lockstep::emulation::machine().cudnn_version; }
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "an emulated status"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace lockstep::cuda {
namespace {

using namespace emulation;
using enum Operand;
using Entries = CudnnCall::Entries;

constexpr int64_t kWorkspaceBytes = 4096;

/// One head of one entry, as [token, channel].
struct Head {
  int64_t size;
  std::vector<double> values;

  double* operator[](int64_t token) { return values.data() + token * size; }
};

double dot(const double* a, const double* b, int64_t size) {
  double sum = 0;
  for (int64_t i = 0; i < size; ++i) sum += a[i] * b[i];
  return sum;
}

void add_scaled(double factor, const double* from, double* to, int64_t size) {
  for (int64_t i = 0; i < size; ++i) to[i] += factor * from[i];
}

class Entry {
 public:
  Entry(const GraphShape& shape, const GraphArguments& arguments, int64_t entry)
      : shape_(shape),
        call_(shape.call),
        arguments_(arguments),
        entry_(entry),
        tokens_(call_.kind == Entries::sequences ? call_.length : static_cast<int32_t*>(arguments.lengths)[entry]) {
    require_rule(tokens_ >= 0 && tokens_ <= call_.length, "an entry must fit the graph's length");
  }

  void run() const {
    const int64_t group = call_.heads / call_.kv_heads;
    for (int64_t kv_head = 0; kv_head < call_.kv_heads && tokens_ > 0; ++kv_head) {
      KvHead shared{load(k, kv_head), load(v, kv_head), zeros(), zeros()};
      for (int64_t head = kv_head * group; head < (kv_head + 1) * group; ++head)
        call_.is_backward() ? backward(head, shared) : forward(head, shared);
      if (!call_.is_backward()) continue;
      store(shared.d_keys, d_k, kv_head);
      store(shared.d_values, d_v, kv_head);
    }
  }

 private:
  struct KvHead {
    Head keys;
    Head values;
    Head d_keys;
    Head d_values;
  };

  void forward(int64_t head, KvHead& shared) const {
    Head queries = load(q, head);
    Head outputs = zeros();
    for (int64_t token = 0; token < tokens_; ++token) {
      std::vector<double> scores;
      for (int64_t key = first_key(token); key <= token; ++key)
        scores.push_back(score(queries[token], shared.keys[key]));
      const double max = std::ranges::max(scores);
      double sum = 0;
      for (const double value : scores) sum += std::exp(value - max);
      lse(head)[token] = static_cast<float>(max + std::log(sum) + (machine().fault == Fault::wrong_lse ? 0.1 : 0));
      for (int64_t key = first_key(token); key <= token; ++key)
        add_scaled(std::exp(scores[key - first_key(token)] - max) / sum, shared.values[key], outputs[token], size());
    }
    store(outputs, out, head);
  }

  void backward(int64_t head, KvHead& shared) const {
    Head queries = load(q, head);
    Head outputs = load(out, head);
    Head d_outputs = load(d_out, head);
    Head d_queries = zeros();
    const Fault fault = machine().fault;
    const bool is_wrong =
        fault == Fault::wrong_attention || (fault == Fault::wrong_packed_attention && call_.kind != Entries::sequences);
    for (int64_t token = 0; token < tokens_; ++token) {
      const double expected = is_wrong ? 0 : dot(d_outputs[token], outputs[token], size());
      for (int64_t key = first_key(token); key <= token; ++key) {
        const double capped = score(queries[token], shared.keys[key]);
        const double weight = std::exp(capped - lse(head)[token]);
        const double slope = call_.soft_cap > 0 ? 1 - std::pow(capped / call_.soft_cap, 2) : 1;
        const double d_score =
            weight * (dot(d_outputs[token], shared.values[key], size()) - expected) * slope * scale();
        add_scaled(weight, d_outputs[token], shared.d_values[key], size());
        add_scaled(d_score, shared.keys[key], d_queries[token], size());
        add_scaled(d_score, queries[token], shared.d_keys[key], size());
      }
    }
    store(d_queries, d_q, head);
  }

  int64_t size() const { return call_.head_size; }
  double scale() const { return call_.scale; }
  double score(const double* query, const double* key) const {
    const double scaled = dot(query, key, size()) * scale();
    return call_.soft_cap > 0 ? call_.soft_cap * std::tanh(scaled / call_.soft_cap) : scaled;
  }
  int64_t first_key(int64_t token) const {
    const bool has_window = call_.window > 0 && machine().fault != Fault::wrong_window;
    return has_window ? std::max<int64_t>(token + 1 - call_.window, 0) : 0;
  }
  float* lse(int64_t head) const {
    return static_cast<float*>(arguments_.lse) + (entry_ * call_.heads + head) * call_.length;
  }
  Head zeros() const { return {size(), std::vector<double>(tokens_ * size())}; }

  uint16_t* row(Operand operand, int64_t head, int64_t token) const {
    const auto index = static_cast<size_t>(operand);
    const int64_t stride = shape_.strides.at(index);
    const int64_t first = call_.kind == Entries::ragged_documents
                              ? static_cast<int64_t*>(arguments_.offsets.at(index))[entry_]
                              : entry_ * call_.length * stride;
    uint16_t* address = static_cast<uint16_t*>(arguments_.data.at(index)) + first + token * stride + head * size();
    require_device_memory(address, 2 * size());
    return address;
  }

  Head load(Operand operand, int64_t head) const {
    Head loaded = zeros();
    for (int64_t token = 0; token < tokens_; ++token) {
      const uint16_t* from = row(operand, head, token);
      std::transform(from, from + size(), loaded[token], [this](uint16_t bits) {
        return shape_.dtype == DType::fp16 ? static_cast<float>(std::bit_cast<Float16>(bits))
                                           : static_cast<float>(std::bit_cast<BFloat16>(bits));
      });
    }
    return loaded;
  }

  void store(Head& values, Operand operand, int64_t head) const {
    for (int64_t token = 0; token < tokens_; ++token) {
      std::transform(values[token], values[token] + size(), row(operand, head, token), [this](double value) {
        const auto narrow = static_cast<float>(value);
        return shape_.dtype == DType::fp16 ? std::bit_cast<uint16_t>(Float16(narrow))
                                           : std::bit_cast<uint16_t>(BFloat16(narrow));
      });
    }
  }

  const GraphShape& shape_;
  const CudnnCall& call_;
  const GraphArguments& arguments_;
  int64_t entry_;
  int64_t tokens_;
};

}  // namespace

struct AttentionGraph::State {
  GraphShape shape;
};

/// It refuses what the real front end does, as far as the product can ask for it.
AttentionGraph::AttentionGraph(const GraphShape& shape, int architecture)
    : state_(std::make_unique<State>(State{shape})) {
  const bool is_ragged = shape.call.kind == Entries::ragged_documents;
  if (is_ragged && machine().cudnn_version < 90500) fail("offsets of 64 bits need cuDNN 9.5");
  if (is_ragged && architecture < 90 && machine().cudnn_version < 91801) fail("this GPU has no ragged passes");
  if (is_ragged && shape.call.is_backward() && (architecture / 10 == 8 || architecture / 10 == 12))
    fail("this GPU has no ragged backward pass");
}

AttentionGraph::~AttentionGraph() = default;

// NOLINTBEGIN(readability-convert-member-functions-to-static): the real ones have state
void AttentionGraph::build(cudnnHandle_t /*handle*/) { require_no_capture(); }
int64_t AttentionGraph::workspace_bytes() const { return kWorkspaceBytes; }
// NOLINTEND(readability-convert-member-functions-to-static)

void AttentionGraph::run(cudnnHandle_t handle, const GraphArguments& arguments) const {
  const CudnnCall& call = state_->shape.call;
  std::vector<void*> pointers = {arguments.lse, arguments.lengths, arguments.workspace};
  pointers.insert(pointers.end(), arguments.data.begin(), arguments.data.end());
  pointers.insert(pointers.end(), arguments.offsets.begin(), arguments.offsets.end());
  for (const void* pointer : pointers)
    require_rule(reinterpret_cast<uintptr_t>(pointer) % 16 == 0, "cuDNN's tensors must be aligned to 16 bytes");
  require_device_memory(arguments.lse, call.entries * call.heads * call.length * size_of(DType::fp32));
  require_device_memory(arguments.workspace, kWorkspaceBytes);

  ++machine().launches;
  ++machine().cudnn_calls;
  enqueue(handle->stream, [shape = state_->shape, arguments] {
    std::memset(arguments.workspace, 0xFF, kWorkspaceBytes);
    for (int64_t entry = 0; entry < shape.call.entries; ++entry) Entry(shape, arguments, entry).run();
  });
}

}  // namespace lockstep::cuda
