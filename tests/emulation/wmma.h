// WMMA for 16 × 16 × 16 fragments. Each lane holds eight elements, in a layout that kernels cannot rely on.
#pragma once

#include <array>
#include <cstring>
#include <type_traits>

#include "tests/emulation/fibers.h"
#include "tests/emulation/machine.h"

// NOLINTBEGIN(readability-identifier-naming): CUDA's header names them
namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t : std::uint8_t { mem_row_major, mem_col_major };

template <class Use, int kM, int kN, int kK, class T, class Layout = void>
  requires(kM == 16 && kN == 16 && kK == 16)
struct fragment {
  std::array<float, 8> x;
};

namespace detail {

/// Calls `visit(element in memory, element of the fragment)` for this lane's part.
template <class T, class Held, class Visit>
void for_own_elements(T* matrix, unsigned stride, bool by_rows, Held& held, const Visit& visit) {
  using namespace lockstep::emulation;
  if (reinterpret_cast<uintptr_t>(matrix) % 32 != 0) require_rule(false, "a WMMA matrix must be aligned to 256 bits");
  if (stride * sizeof(T) % 16 != 0) require_rule(false, "WMMA's stride must be a multiple of 16 bytes");
  const unsigned row = thread_index.x % 16;
  for (unsigned i = 0; i < 8; ++i) {
    const unsigned col = thread_index.x / 16 % 2 * 8 + i;
    visit(matrix[by_rows ? row * stride + col : col * stride + row], held[i]);
  }
}

}  // namespace detail

template <class Use, class T, class Layout>
void load_matrix_sync(fragment<Use, 16, 16, 16, T, Layout>& to, const T* from, unsigned stride,
                      layout_t layout = mem_row_major) {
  const bool by_rows = std::is_void_v<Layout> ? layout == mem_row_major : std::is_same_v<Layout, row_major>;
  detail::for_own_elements(from, stride, by_rows, to.x,
                           [](const T& value, float& held) { held = static_cast<float>(value); });
}

inline void store_matrix_sync(float* to, const fragment<accumulator, 16, 16, 16, float>& from, unsigned stride,
                              layout_t layout) {
  detail::for_own_elements(to, stride, layout == mem_row_major, from.x, [](float& value, float held) { value = held; });
}

inline void fill_fragment(fragment<accumulator, 16, 16, 16, float>& to, float value) { to.x.fill(value); }

template <class T, class LayoutA, class LayoutB>
void mma_sync(fragment<accumulator, 16, 16, 16, float>& d, const fragment<matrix_a, 16, 16, 16, T, LayoutA>& a,
              const fragment<matrix_b, 16, 16, 16, T, LayoutB>& b, const fragment<accumulator, 16, 16, 16, float>& c) {
  using namespace lockstep::emulation;
  using Offer = std::array<std::array<float, 8>, 2>;
  static_assert(sizeof(Offer) == kOfferBytes);
  const Offer own = {a.x, b.x};
  const auto* lanes = reinterpret_cast<const Offer*>(warp_exchange(&own, sizeof(own)));
  const unsigned row = thread_index.x % 16;
  const unsigned half = thread_index.x / 16 % 2;
  d = c;
  if (machine().fault == Fault::uneven_tensor_cores && row == 0) {
    for (float& sum : d.x) sum *= 1 + 0x1p-9F;
  }
  for (unsigned k = 0; k < 16; ++k) {
    for (unsigned i = 0; i < 8; ++i) d.x[i] += lanes[k / 8 * 16 + row][0][k % 8] * lanes[half * 16 + k][1][i];
  }
}

}  // namespace nvcuda::wmma
// NOLINTEND(readability-identifier-naming)
