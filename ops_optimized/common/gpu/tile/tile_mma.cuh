// SPDX-License-Identifier: Apache-2.0
// A warpgroup's MMA of one k-tile, by wgmma or by mma.sync behind one interface:
//
//   Mma::multiply<WIDTH>(acc, a, b, accumulate)   starts acc = a b', or acc += a b'
//   Mma::wait_for_previous()                      the k-tile before that one may be overwritten
//   Mma::wait<WIDTH>(acc)                         all have finished, and `acc` may be read
//
// `acc` is an array with an accumulator for each 64 lines of a. A warp has 16 rows of each, by the
// first WIDTH lines of b.
#pragma once

#include "ops_optimized/common/gpu/tile/shared_tile.cuh"

namespace flbench::gpu::tile {

/// Hopper's. It is asynchronous, and reads both operands from shared memory. f32 is taken as TF32.
struct Wgmma {
  template <int WIDTH, class T, bool A_K_MAJOR, bool B_K_MAJOR, int COLUMNS, int SLABS>
  __device__ __forceinline__ static void multiply(Accumulator<COLUMNS> (&acc)[SLABS],
                                                  SharedTile<T, A_K_MAJOR> a,
                                                  SharedTile<T, B_K_MAJOR> b, bool accumulate) {
    hopper::wgmma_fence();
#pragma unroll
    for (int i = 0; i < hopper::K_STEPS * SLABS; ++i) {
      const int step = i / SLABS;
      hopper::wgmma_ss<T, A_K_MAJOR, B_K_MAJOR>(first<WIDTH>(acc[i % SLABS]),
                                                a.from(i % SLABS * WARPGROUP_ROWS).descriptor(step),
                                                b.descriptor(step), accumulate || step > 0);
    }
    hopper::wgmma_commit();
  }

  __device__ static void wait_for_previous() { hopper::wgmma_wait<1>(); }

  template <int WIDTH, int COLUMNS, int SLABS>
  __device__ static void wait(Accumulator<COLUMNS> (&acc)[SLABS]) {
    hopper::wgmma_wait<0>();
#pragma unroll
    for (auto& slab : acc) hopper::fence_operand(first<WIDTH>(slab));
  }

 private:
  template <int WIDTH, int COLUMNS>
  __device__ static auto& first(Accumulator<COLUMNS>& acc) {
    static_assert(WIDTH <= COLUMNS);
    return reinterpret_cast<float(&)[WIDTH / 2]>(acc.values);
  }
};

/// From Ampere on, for 16-bit types. Operands pass through registers, by ldmatrix.
struct MmaSync {
  template <int WIDTH, class T, bool A_K_MAJOR, bool B_K_MAJOR, int COLUMNS, int SLABS>
  __device__ __forceinline__ static void multiply(Accumulator<COLUMNS> (&acc)[SLABS],
                                                  SharedTile<T, A_K_MAJOR> a,
                                                  SharedTile<T, B_K_MAJOR> b, bool accumulate) {
    if (!accumulate) {
#pragma unroll
      for (auto& slab : acc) slab = {};
    }
    const int row = threadIdx.x / 32 % 4 * WARP_ROWS;
#pragma unroll
    for (int k = 0; k < TILE_K<T>; k += 16) {
      uint32_t left[SLABS][4];
#pragma unroll
      for (int s = 0; s < SLABS; ++s) a.load_fragment(s * WARPGROUP_ROWS + row, k, left[s]);
#pragma unroll
      for (int column = 0; column < WIDTH; column += 16) {
        uint32_t right[4];
        b.load_fragment(column, k, right);
#pragma unroll
        for (int s = 0; s < SLABS; ++s) {
          mma::m16n8k16<T>(&acc[s].values[column / 2], left[s], right[0], right[2]);
          mma::m16n8k16<T>(&acc[s].values[column / 2 + 4], left[s], right[1], right[3]);
        }
      }
    }
  }

  __device__ static void wait_for_previous() {}

  template <int WIDTH, int COLUMNS, int SLABS>
  __device__ static void wait(Accumulator<COLUMNS> (& /*acc*/)[SLABS]) {}
};

}  // namespace flbench::gpu::tile
