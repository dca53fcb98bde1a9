// SPDX-License-Identifier: Apache-2.0
// WarpGemm on Hopper. A warpgroup's wgmma reads a tile from shared memory once for all four warps,
// and runs while they do other work.
#pragma once

#include "ops_optimized/common/gpu/hopper/wgmma.cuh"
#include "ops_optimized/common/gpu/tile/fragment/tensor_core_mma.cuh"

namespace flbench::gpu::tile {

template <class T>
struct WarpgroupGemm {
  using WarpMma = TensorCoreMma<T>;
  static constexpr int WARPS = 4;

  template <bool STEP_MAJOR, int FRAGMENTS>
  __device__ static void read(Acc& result, Fragment<WarpMma> (&state)[FRAGMENTS], const T* tile) {
    hopper::fence_operand(result.values);
    fence(state);
#pragma unroll
    for (int s = 0; s < FRAGMENTS; ++s) {
      hopper::wgmma_rs<T, STEP_MAJOR>(
          result.values, state[s].pairs,
          hopper::unswizzled_descriptor<EIGHT_CHANNELS<STEP_MAJOR>, EIGHT_STEPS>(
              tile, 2 * s * EIGHT_CHANNELS<STEP_MAJOR>),
          s > 0);
    }
    hopper::wgmma_commit();
  }

  template <bool STEP_MAJOR, int FRAGMENTS, int PARTS>
  __device__ static void write(Acc (&state)[FRAGMENTS], Fragment<WarpMma> (&parts)[PARTS],
                               const T* tile) {
    hopper::fence_operand(floats(state));
    fence(parts);
#pragma unroll
    for (const Fragment<WarpMma>& part : parts) {
      hopper::wgmma_rs<T, !STEP_MAJOR>(
          floats(state), part.pairs,
          hopper::unswizzled_descriptor<EIGHT_STEPS, EIGHT_CHANNELS<STEP_MAJOR>>(tile), true);
    }
    hopper::wgmma_commit();
  }

  template <int PENDING = 0, class... Some>
  __device__ static void wait(Some&... acc) {
    (hopper::wgmma_wait<PENDING>(floats(acc)), ...);
  }

  __device__ static void fence_copies() { hopper::fence_proxy_async(); }

 private:
  /// Strides within a tile, in bytes.
  static constexpr int EIGHT_STEPS = 128;
  template <bool STEP_MAJOR>
  static constexpr int EIGHT_CHANNELS = fragment_pitch(STEP_MAJOR) / 2 * sizeof(T);

  template <class Some>
  __device__ static auto& floats(Some& acc) {
    return reinterpret_cast<float(&)[sizeof(Some) / sizeof(float)]>(acc);
  }

  template <int COUNT>
  __device__ static void fence(Fragment<WarpMma> (&a)[COUNT]) {
#pragma unroll
    for (Fragment<WarpMma>& fragment : a) hopper::fence_operand(fragment.pairs);
    hopper::wgmma_fence();
  }
};

}  // namespace flbench::gpu::tile
