// SPDX-License-Identifier: Apache-2.0
// The epilogue of the tensor-core GEMMs. It works on the accumulator's fragments: a lane's
// acc[4 c + 2 h + e] is at row lane / 4 + 8 h and column 8 c + 2 (lane % 4) + e of its warp's 16
// rows. In a gated GEMM, the second half of the accumulator is up's, for the same columns as the
// first.
#pragma once

#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/common/gpu/mma.cuh"
#include "ops_optimized/matmul/activation.h"
#include "ops_optimized/matmul/tile_scheduler.h"

namespace flbench::matmul {

using gpu::rounded_pair;
using gpu::Two;

/// Calls `body(i, h, column)` for acc[i]. Columns past the last are clamped to it.
template <int COUNT, class Body>
__device__ void each_element(const Product& p, const Tile& at, Body body) {
  const int first = at.column + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < COUNT; ++i)
    body(i, i / 2 % 2, min(first + i / 4 * 8 + i % 2, static_cast<int>(p.n) - 1));
}

/// An addend that is the same for every row. A warp prefetches it while its last wgmmas run, and
/// holds it spread over its lanes.
template <class Out, int COUNT>
class Bias {
 public:
  __device__ static bool is_in(const Product& p) {
    return p.addend != nullptr && (p.addend_strides[0] == 0 || p.batches == 1) &&
           p.addend_strides[1] == 0 && p.addend_strides[2] == 1 && p.n % 2 == 0 &&
           reinterpret_cast<uintptr_t>(p.addend) % 4 == 0;
  }

  __device__ Bias(const Product& p, const Tile& at) {
    if (!is_in(p)) return;
#pragma unroll
    for (int i = 0; i < COUNT / 32; ++i) {
      const int pair = at.column / 2 + i * 32 + threadIdx.x % 32;
      pairs_[i] =
          __ldg(static_cast<const Two<Out>*>(p.addend) + min(pair, static_cast<int>(p.n) / 2 - 1));
    }
  }

  __device__ void add_to(float (&acc)[COUNT], float beta) const {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) {
      const Two<Out> two = __shfl_sync(~0U, pairs_[i / 32], i % 32 + threadIdx.x % 4);
#pragma unroll
      for (int j = 0; j < 4; ++j) acc[i + j] = fmaf(beta, j % 2 == 0 ? two.x : two.y, acc[i + j]);
    }
  }

 private:
  Two<Out> pairs_[COUNT / 32];
};

/// Applies the scales, the addend and the activation, in fp32. `at` is the warp's first element.
template <class In, class Out, int COUNT>
__device__ void apply_epilogue(const Product& p, const Tile& at, float (&acc)[COUNT],
                               const Bias<Out, COUNT>* bias = nullptr) {
  const int upper = at.row + threadIdx.x % 32 / 4;
  const int rows[] = {min(upper, at.row_end - 1), min(upper + 8, at.row_end - 1)};
  if constexpr (sizeof(In) == 1) {
    const float scales[] = {p.row_scale(rows[0]), p.row_scale(rows[1])};
    if (p.column_scale_stride == 0) {
      const float both[] = {scales[0] * p.column_scale(0), scales[1] * p.column_scale(0)};
      each_element<COUNT>(p, at, [&](int i, int h, int) { acc[i] *= both[h]; });
    } else {
      each_element<COUNT>(
          p, at, [&](int i, int h, int column) { acc[i] *= scales[h] * p.column_scale(column); });
    }
  } else if (p.alpha != 1) {
#pragma unroll
    for (float& value : acc) value *= p.alpha;
  }
  if (bias != nullptr && bias->is_in(p)) {
    if constexpr (sizeof(Out) == 2) bias->add_to(acc, p.beta);
  } else if (p.addend != nullptr) {
    const Out* addends[] = {p.addend_row<Out>(at.batch, rows[0]),
                            p.addend_row<Out>(at.batch, rows[1])};
    each_element<COUNT>(p, at, [&](int i, int h, int column) {
      acc[i] = fmaf(p.beta, float(__ldg(addends[h] + column * p.addend_strides[2])), acc[i]);
    });
  }
  if constexpr (sizeof(In) > 1) {
    with_activation<gpu::Math<Out>>(p.activation, [&](auto op) {
      constexpr int RESULTS = COUNT / decltype(op)::INPUTS;
#pragma unroll
      for (int i = 0; i < RESULTS; ++i) {
        const float in[] = {acc[i], acc[(i + RESULTS) % COUNT]};
        op(in, &acc[i]);
      }
    });
  }
}

/// Stores from registers to global memory, predicated at the tile's edges.
template <class Out, int COUNT>
__device__ void store_direct(const Product& p, const Tile& at, const float (&acc)[COUNT]) {
  const int first = at.column + threadIdx.x % 4 * 2;
  const int left = min(static_cast<int>(p.n) - first, p.is_gated() ? COUNT : 2 * COUNT);
  const bool by_pairs =
      sizeof(Out) == 2 && p.n % 2 == 0 && reinterpret_cast<uintptr_t>(p.out) % 4 == 0;
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int row = at.row + threadIdx.x % 32 / 4 + 8 * h;
    if (row >= at.row_end) continue;
    Out* out = p.out_row<Out>(at.batch, row) + first;
    if (by_pairs) {
#pragma unroll
      for (int c = 0; c < COUNT / 4; ++c) {
        const uint32_t pair = rounded_pair<Out>(acc[4 * c + 2 * h], acc[4 * c + 2 * h + 1]);
        if (8 * c < left) *reinterpret_cast<uint32_t*>(out + 8 * c) = pair;
      }
    } else {
#pragma unroll
      for (int i = 0; i < COUNT / 2; ++i) {
        const int column = i / 2 * 8 + i % 2;
        if (column < left) out[column] = Out(acc[i / 2 * 4 + 2 * h + i % 2]);
      }
    }
  }
}

}  // namespace flbench::matmul
