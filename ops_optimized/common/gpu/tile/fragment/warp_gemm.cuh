// SPDX-License-Identifier: Apache-2.0
// The GEMMs that read and write a state in registers, by each warp for itself. WarpgroupGemm has
// the same members and is asynchronous, so an accumulator may not be used before wait().
#pragma once

#include "ops_optimized/common/gpu/tile/fragment/fragment.cuh"

namespace flbench::gpu::tile {

template <class Mma>
struct WarpGemm {
  using WarpMma = Mma;
  using Tile = const typename Mma::Element*;
  static constexpr int WARPS = 1;  ///< The warps that issue a GEMM together.

  /// result = state * tile, summed over the channels. `result` must start as zeros.
  template <bool STEP_MAJOR, int FRAGMENTS>
  __device__ static void read(Acc& result, Fragment<Mma> (&state)[FRAGMENTS], Tile tile) {
#pragma unroll
    for (int s = 0; s < FRAGMENTS; ++s)
      Mma::mma(
          result, state[s],
          Mma::template read<STEP_MAJOR, !STEP_MAJOR, true>(tile + s * fragment_pitch(STEP_MAJOR)));
  }

  /// state += part * tile, summed over the steps, for each of the `parts`.
  template <bool STEP_MAJOR, int FRAGMENTS, int PARTS>
  __device__ static void write(Acc (&state)[FRAGMENTS], Fragment<Mma> (&parts)[PARTS], Tile tile) {
#pragma unroll
    for (int s = 0; s < FRAGMENTS; ++s) {
      const Fragment<Mma> vectors =
          Mma::template read<STEP_MAJOR, STEP_MAJOR, true>(tile + s * fragment_pitch(STEP_MAJOR));
#pragma unroll
      for (const Fragment<Mma>& part : parts) Mma::mma(state[s], part, vectors);
    }
  }

  /// Waits for all but the newest `PENDING` reads and writes, whose accumulators are `acc`.
  template <int PENDING = 0, class... Some>
  __device__ static void wait(Some&... /*acc*/) {}

  /// Each thread calls it once the tiles that it copied have arrived.
  __device__ static void fence_copies() {}
};

}  // namespace flbench::gpu::tile
