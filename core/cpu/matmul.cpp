#include "core/cpu/matmul.h"

#include <algorithm>
#include <array>
#include <dnnl.hpp>
#include <map>

#include "core/cpu/fp8.h"
#include "core/cpu/kernels.h"
#include "core/function_ref.h"
#include "core/memory.h"

namespace lockstep::cpu {
namespace {

dnnl::memory::desc describe(const Tensor& tensor, bool transpose = false) {
  using Dims = dnnl::memory::dims;
  const auto type = tensor.dtype() == DType::bf16 ? dnnl::memory::data_type::bf16 : dnnl::memory::data_type::f32;
  return transpose ? dnnl::memory::desc({tensor.cols(), tensor.rows()}, type, Dims{1, tensor.stride()})
                   : dnnl::memory::desc({tensor.rows(), tensor.cols()}, type, Dims{tensor.stride(), 1});
}

/// oneDNN's matmul reads an fp32 b that is not transposed where it lies, and loses up to half its rate when those rows
/// fall on the same sets of the cache. Its sgemm packs them. That is as fast or faster on all the products measured,
/// but for weight gradients whose b has other rows.
bool is_faster_as_sgemm(const ops::Matmul& op) {
  if (op.a.dtype() != DType::fp32 || op.transpose_b || op.bias) return false;
  return !op.transpose_a || (op.b.stride() > 1024 && op.b.stride() % 256 == 0);
}

/// The rows of logits are long and often a multiple of 4 KiB apart, which costs more than copying them.
bool is_faster_in_blocks(const ops::Matmul& op) {
  return !op.transpose_a && op.depth() > 8192 && op.a.stride() % 1024 == 0;
}

/// A product as a series of fp32 products on copies of blocks. Its tensors lie at the start of the workspace.
class WidenedProduct {
 public:
  /// Large enough that converting a block is a rounding error beside multiplying it.
  static constexpr int64_t kBlock = 2048;

  WidenedProduct(const ops::Matmul& op, std::byte* workspace) : op_(op), workspace_(workspace) {}

  /// A product of a few blocks that shows every shape of this one's, however large it is. It must not be run.
  static WidenedProduct outline(const ops::Matmul& op) {
    WidenedProduct product(op, op.a.data());  // any address will do
    product.skips_repeats_ = true;
    return product;
  }

  int64_t bytes() const { return offsets().back(); }

  /// Calls `convert` and `multiply` with the ops that make up the product, in order.
  void expand(FunctionRef<void(const ops::Convert&)> convert, FunctionRef<void(const ops::Matmul&)> multiply) const {
    const auto widen = [&](const Tensor& block, size_t slot) {
      const Tensor wide = scratch(block, slot);
      convert({block, wide});
      return wide;
    };
    const bool narrow_out = op_.out.dtype() != DType::fp32;
    for_each_block(op_.out.rows(), [&](Range m) {
      for_each_block(op_.out.cols(), [&](Range n) {
        const Tensor out = block_of(op_.out, m, n, false);
        ops::Matmul part = op_;
        part.out = narrow_out ? scratch(out, 2) : out;
        if (narrow_out && op_.accumulate) convert({out, part.out});
        if (op_.bias) part.bias = widen(op_.bias.slice_cols(n.begin, n.size()), 3);
        for_each_block(op_.depth(), [&](Range k) {
          part.a = widen(block_of(op_.a, m, k, op_.transpose_a), 0);
          part.b = widen(block_of(op_.b, k, n, op_.transpose_b), 1);
          multiply(part);
          part.bias = {};
          part.accumulate = true;
        });
        if (narrow_out) convert({part.out, out});
      });
    });
  }

 private:
  void for_each_block(int64_t extent, FunctionRef<void(Range)> body) const {
    const int64_t step = round_up(ceil_div(extent, ceil_div(extent, kBlock)), 64);  // no sliver at the end
    for (int64_t begin = 0; begin < extent; begin += step) {
      if (skips_repeats_ && begin > step) begin = (extent - 1) / step * step;
      body({begin, std::min(begin + step, extent)});
    }
  }

  static Tensor block_of(const Tensor& tensor, Range rows, Range cols, bool transposed) {
    if (transposed) std::swap(rows, cols);
    return tensor.slice_rows(rows.begin, rows.size()).slice_cols(cols.begin, cols.size());
  }

  /// Where the blocks of a, b, out and bias start, and where they end.
  std::array<int64_t, 5> offsets() const {
    const std::array operands = {op_.a, op_.b, op_.out.dtype() != DType::fp32 ? op_.out : Tensor(), op_.bias};
    std::array<int64_t, 5> offsets{};
    for (size_t i = 0; i < operands.size(); ++i) {
      const int64_t elements = std::min(operands[i].rows(), kBlock) * std::min(operands[i].cols(), kBlock);
      offsets[i + 1] = offsets[i] + round_up(elements * size_of(DType::fp32), MemoryPool::kAlignment);
    }
    return offsets;
  }

  Tensor scratch(const Tensor& like, size_t slot) const {
    return {workspace_ + offsets()[slot], DType::fp32, like.rows(), like.cols()};
  }

  const ops::Matmul& op_;
  std::byte* workspace_;
  bool skips_repeats_ = false;
};

/// The bf16 product, into fp32, that an FP8 one is made from: bf16 holds both formats exactly. Its tensors lie at the
/// start of the workspace.
struct UnscaledProduct {
  ops::Matmul op{.transpose_b = true};
  int64_t bytes = 0;

  UnscaledProduct(const ops::Matmul& fp8, std::byte* workspace) {
    const auto take = [&](const Tensor& like, DType dtype) {
      const Tensor tensor(workspace + bytes, dtype, like.rows(), like.cols());
      bytes += round_up(tensor.bytes(), MemoryPool::kAlignment);
      return tensor;
    };
    op.a = take(fp8.a, DType::bf16);
    op.b = take(fp8.b, DType::bf16);
    op.out = take(fp8.out, DType::fp32);
  }
};

}  // namespace

bool has_native_bf16() {
#ifdef __x86_64__
  constexpr auto kNeeded = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);  // later sets include its bits
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & kNeeded) == kNeeded;
#else
  return false;
#endif
}

class MatmulEngine::Primitives {
 public:
  bool is_direct(const ops::Matmul& op) {
    if (op.a.dtype() == DType::fp32) return !is_faster_in_blocks(op);
    return op.a.dtype() == DType::bf16 && native_bf16_ && !find(op).is_reference;
  }

  int64_t scratchpad_bytes(const ops::Matmul& op) {
    return is_faster_as_sgemm(op) ? 0 : static_cast<int64_t>(find(op).description.scratchpad_desc().get_size());
  }

  void multiply(const ops::Matmul& op, std::byte* scratchpad) {
    if (is_faster_as_sgemm(op)) {
      const dnnl::status status = dnnl::sgemm(op.transpose_a ? 'T' : 'N', 'N', op.out.rows(), op.out.cols(), op.depth(),
                                              1, op.a.data<float>(), op.a.stride(), op.b.data<float>(), op.b.stride(),
                                              op.accumulate ? 1 : 0, op.out.data<float>(), op.out.stride());
      dnnl::error::wrap_c_api(static_cast<dnnl_status_t>(status), "oneDNN's sgemm failed");
      return;
    }
    Entry& entry = find(op);
    if (!entry.primitive) prepare(entry);
    for (const auto& [argument, address] :
         {std::pair(DNNL_ARG_SRC, op.a.data()), std::pair(DNNL_ARG_WEIGHTS, op.b.data()),
          std::pair(DNNL_ARG_BIAS, op.bias.data()), std::pair(DNNL_ARG_DST, op.out.data()),
          std::pair(DNNL_ARG_SCRATCHPAD, scratchpad)}) {
      const auto memory = entry.arguments.find(argument);
      if (memory != entry.arguments.end()) memory->second.set_data_handle(address);
    }
    entry.primitive.execute(stream_, entry.arguments);
    stream_.wait();
  }

 private:
  struct Entry {
    dnnl::matmul::primitive_desc description;
    bool is_reference = false;  ///< oneDNN's plain loops, far slower than widening
    dnnl::matmul primitive;     ///< made at first use: a dry run needs only the description
    std::unordered_map<int, dnnl::memory> arguments;
  };
  using Key = std::tuple<std::array<int64_t, 6>, std::array<DType, 2>, std::array<bool, 4>>;

  Entry& find(const ops::Matmul& op) {
    const Key key{{op.out.rows(), op.out.cols(), op.depth(), op.a.stride(), op.b.stride(), op.out.stride()},
                  {op.a.dtype(), op.out.dtype()},
                  {op.transpose_a, op.transpose_b, op.accumulate, static_cast<bool>(op.bias)}};
    const auto known = entries_.find(key);
    if (known != entries_.end()) return known->second;
    const dnnl::matmul::primitive_desc description = describe_product(op);
    const bool is_reference = std::string_view(description.impl_info_str()).starts_with("ref");
    return entries_.emplace(key, Entry{description, is_reference}).first->second;
  }

  dnnl::matmul::primitive_desc describe_product(const ops::Matmul& op) const {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (op.accumulate) {
      dnnl::post_ops after;
      after.append_sum(1.0F);
      attributes.set_post_ops(after);
    }
    const dnnl::memory::desc a = describe(op.a, op.transpose_a);
    const dnnl::memory::desc b = describe(op.b, op.transpose_b);
    const dnnl::memory::desc bias = op.bias ? describe(op.bias.flat()) : dnnl::memory::desc();
#if DNNL_VERSION_MAJOR >= 3
    return {engine_, a, b, bias, describe(op.out), attributes};
#else
    return {dnnl::matmul::desc(a, b, bias, describe(op.out)), attributes, engine_};
#endif
  }

  void prepare(Entry& entry) const {
    entry.primitive = dnnl::matmul(entry.description);
    for (const int argument : {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_SCRATCHPAD}) {
      const dnnl::memory::desc layout = entry.description.query_md(dnnl::query::exec_arg_md, argument);
      if (layout.get_size() > 0) entry.arguments.emplace(argument, dnnl::memory(layout, engine_, DNNL_MEMORY_NONE));
    }
  }

  bool native_bf16_ = has_native_bf16();
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, Entry> entries_;
};

MatmulEngine::MatmulEngine() : primitives_(std::make_unique<Primitives>()) {}
MatmulEngine::~MatmulEngine() = default;

int64_t MatmulEngine::workspace_bytes(const ops::Matmul& op) {
  if (is_fp8(op.a.dtype())) {
    const UnscaledProduct unscaled(op, op.a.data());  // any address will do
    return unscaled.bytes + workspace_bytes(unscaled.op);
  }
  if (primitives_->is_direct(op)) return primitives_->scratchpad_bytes(op);
  const WidenedProduct product = WidenedProduct::outline(op);
  int64_t scratchpad = 0;
  product.expand(
      [](const ops::Convert& /*conversion*/) {},
      [&](const ops::Matmul& part) { scratchpad = std::max(scratchpad, primitives_->scratchpad_bytes(part)); });
  return product.bytes() + scratchpad;
}

void MatmulEngine::run(const ops::Matmul& op, const Tensor& workspace) {
  if (is_fp8(op.a.dtype())) {
    const UnscaledProduct unscaled(op, workspace.data());
    widen_fp8(op.a, unscaled.op.a);
    widen_fp8(op.b, unscaled.op.b);
    run(unscaled.op, workspace.slice_cols(unscaled.bytes, workspace.cols() - unscaled.bytes));
    finish_fp8_product(op, unscaled.op.out);
    return;
  }
  if (primitives_->is_direct(op)) {
    primitives_->multiply(op, workspace.data());
    return;
  }
  const WidenedProduct product(op, workspace.data());
  product.expand([](const ops::Convert& conversion) { cpu::run(conversion, {}); },
                 [&](const ops::Matmul& part) { primitives_->multiply(part, workspace.data() + product.bytes()); });
}

}  // namespace lockstep::cpu
