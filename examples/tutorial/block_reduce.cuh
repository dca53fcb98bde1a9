// SPDX-License-Identifier: Apache-2.0
// A maximum or a sum over a block, which every thread of the block gets.
#pragma once

#include "flbench/gpu_kernel.cuh"

struct Max {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

struct Sum {
  __device__ float operator()(float a, float b) const { return a + b; }
};

/// Each Combine has its own shared memory, so one of each needs no barrier between them.
template <int THREADS, class Combine>
__device__ float block_reduce(float value, Combine combine) {
  constexpr int LANES = FLBENCH_GPU_LANES;
  __shared__ float of_warp[THREADS / LANES];
  for (int apart = LANES / 2; apart > 0; apart /= 2) {
    value = combine(value, __shfl_xor_sync(~0U, value, apart));
  }
  if (threadIdx.x % LANES == 0) of_warp[threadIdx.x / LANES] = value;
  __syncthreads();
  value = of_warp[0];
  for (int warp = 1; warp < THREADS / LANES; ++warp) value = combine(value, of_warp[warp]);
  return value;
}
