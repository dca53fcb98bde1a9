// SPDX-License-Identifier: Apache-2.0
// The epilogue of the kernels that end with a warp's accumulator. It works in fp32, in place. In a
// gated GEMM, the second half of the accumulator is up's, for the same columns as the first.
#pragma once

#include "ops_optimized/common/gpu/cache_hint.cuh"
#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/common/gpu/mma.cuh"
#include "ops_optimized/common/gpu/tile/accumulator.cuh"
#include "ops_optimized/matmul/activation.h"
#include "ops_optimized/matmul/tile_scheduler.h"

namespace flbench::matmul {

namespace tile = gpu::tile;

template <class Out>
struct alignas(2 * sizeof(Out)) Two {
  Out first, second;
};

/// Whether the addend's neighbouring columns can be read in aligned pairs, whatever their type.
__host__ __device__ inline bool has_addend_pairs(const Product& p) {
  return p.addend_strides[2] == 1 && (p.n | p.addend_strides[0] | p.addend_strides[1]) % 2 == 0 &&
         reinterpret_cast<uintptr_t>(p.addend) % sizeof(Two<float>) == 0;
}

/// Whether the addend is the same in every row, and has pairs.
__host__ __device__ inline bool has_bias(const Product& p) {
  return p.addend != nullptr && p.addend_strides[1] == 0 && has_addend_pairs(p);
}

template <class Out, int COLUMNS>
class Epilogue {
 public:
  using Accumulator = tile::Accumulator<COLUMNS>;

  /// `at` is the warp's first result, and `width` counts the results in a row of the tile.
  __device__ Epilogue(const Product& p, const Tile& at, int width)
      : p_(p), at_(at), columns_(min(width, static_cast<int>(p.n) - at.column)) {}

  /// Of the warp's results, those that lie inside the output.
  __device__ int rows() const { return at_.row_end - at_.row; }
  __device__ int columns() const { return columns_; }
  __device__ bool is_empty() const { return rows() <= 0 || columns_ <= 0; }

  /// Has the warp's part of the addend on its way to L2, a 64-column line for each lane.
  __device__ void prefetch_addend() const {
    if (p_.addend == nullptr || is_empty()) return;
#pragma unroll
    for (int i = 0; i < 4; i += 2)
      gpu::prefetch(addend_row(i) + clamped(tile::lane() % 4 * 64) * p_.addend_strides[2]);
  }

  /// The scales of an fp8 GEMM, and alpha with them.
  __device__ void scale(Accumulator& acc) const {
    const float scales[] = {p_.row_scale(row(0)), p_.row_scale(row(2))};
    if (p_.column_scale_stride == 0) {
      const float both[] = {scales[0] * p_.column_scale(0), scales[1] * p_.column_scale(0)};
      acc.each(columns_, [&](int i) { acc.values[i] *= both[i / 2 % 2]; });
    } else {
      acc.each(columns_,
               [&](int i) { acc.values[i] *= scales[i / 2 % 2] * p_.column_scale(column(i)); });
    }
  }

  __device__ void multiply_by_alpha(Accumulator& acc) const {
    if (p_.alpha != 1) acc.each(columns_, [&](int i) { acc.values[i] *= p_.alpha; });
  }

  /// For an addend with one value for each row, as a bias is when the operands are swapped.
  __device__ void add_row_addend(Accumulator& acc) const {
    const float both[] = {p_.beta * float(*addend_row(0)), p_.beta * float(*addend_row(2))};
    acc.each(columns_, [&](int i) { acc.values[i] += both[i / 2 % 2]; });
  }

  /// A row of 16-bit addends, spread over the warp's lanes in pairs.
  struct Bias {
    uint32_t pairs[COLUMNS / 64];
  };

  /// Needs has_bias(). While the stages are being filled, a read takes most of a microsecond, so it
  /// should start before the main loop.
  __device__ Bias load_bias() const {
    const auto* pairs = reinterpret_cast<const uint32_t*>(addend_row(0));
    Bias bias;
#pragma unroll
    for (int i = 0; i < COLUMNS / 64; ++i)
      bias.pairs[i] = pairs[clamped(64 * i + 2 * tile::lane()) / 2];
    return bias;
  }

  __device__ void add_bias(Accumulator& acc, const Bias& bias) const {
    acc.template each<4, 128>(columns_, [&](int i) {
      const uint32_t bits = __shfl_sync(~0U, bias.pairs[i / 32], i % 32 + tile::lane() % 4);
      Two<Out> two;
      memcpy(&two, &bits, sizeof(bits));
#pragma unroll
      for (int j = 0; j < 4; ++j) add(acc, i + j, j % 2 == 0 ? two.first : two.second);
    });
  }

  /// For any addend.
  __device__ void add_addend(Accumulator& acc) const {
    const Out* rows[] = {addend_row(0), addend_row(2)};
    if (!has_addend_pairs(p_)) {
      acc.each(columns_,
               [&](int i) { add(acc, i, rows[i / 2 % 2][column(i) * p_.addend_strides[2]]); });
      return;
    }
    acc.template each<2, 128>(columns_, [&](int i) {
      const auto* pairs = reinterpret_cast<const Two<Out>*>(rows[i / 2 % 2] + at_.column);
      const Two<Out> two = acc.column(i) < columns_ ? pairs[acc.column(i) / 2] : Two<Out>{};
      add(acc, i, two.first);
      add(acc, i + 1, two.second);
    });
  }

  __device__ void activate(Accumulator& acc, Activation activation) const {
    with_activation<gpu::Math<Out>>(activation, [&](auto op) {
      constexpr int RESULTS = COLUMNS / decltype(op)::INPUTS;
      tile::Accumulator<RESULTS>::template each<1, 32>(columns_, [&](int i) {
        const float in[] = {acc.values[i], acc.values[(i + RESULTS / 2) % acc.COUNT]};
        op(in, &acc.values[i]);
      });
    });
  }

  /// Stores straight from registers, from the accumulator's column `FIRST`. It takes any alignment.
  template <int FIRST = 0>
  __device__ void store(const Accumulator& acc, void* output) const {
    const float* values = acc.values + FIRST / 2;
    Out* first = p_.row_of<Out>(output, at_.batch, at_.row + acc.row(0)) + at_.column;
    Out* targets[] = {first, first + 8 * p_.n};
    const auto is_inside = [&](int i) { return acc.row(i) < rows() && acc.column(i) < columns_; };
    if (p_.n % 2 == 0 && is_aligned_for_two(output)) {
      tile::Accumulator<COLUMNS - FIRST>::template each<2>(columns_, [&](int i) {
        auto* target = reinterpret_cast<Two<Out>*>(targets[i / 2 % 2] + acc.column(i));
        if (is_inside(i)) *target = {Out(values[i]), Out(values[i + 1])};
      });
    } else {
      tile::Accumulator<COLUMNS - FIRST>::each(columns_, [&](int i) {
        if (is_inside(i)) targets[i / 2 % 2][acc.column(i)] = Out(values[i]);
      });
    }
  }

  /// What a training forward keeps for the backward.
  __device__ void store_saved(const Accumulator& acc) const {
    if (p_.saved[0] != nullptr) store(acc, p_.saved[0]);
    if (p_.saved[1] != nullptr) store<COLUMNS / 2>(acc, p_.saved[1]);
  }

 private:
  __device__ static bool is_aligned_for_two(const void* data) {
    return reinterpret_cast<uintptr_t>(data) % sizeof(Two<Out>) == 0;
  }

  __device__ void add(Accumulator& acc, int i, Out value) const {
    acc.values[i] = fmaf(p_.beta, float(value), acc.values[i]);
  }

  // For reading. What lies past the output's edge is clamped to it.
  __device__ int row(int i) const { return min(at_.row + Accumulator::row(i), at_.row_end - 1); }
  __device__ int clamped(int column) const { return at_.column + min(column, columns_ - 1); }
  __device__ int column(int i) const { return clamped(Accumulator::column(i)); }
  __device__ const Out* addend_row(int i) const { return p_.addend_row<Out>(at_.batch, row(i)); }

  const Product& p_;
  Tile at_;
  int columns_;
};

}  // namespace flbench::matmul
