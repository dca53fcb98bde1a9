// SPDX-License-Identifier: Apache-2.0
// Reductions among the threads that share a row. Every thread of the block must take part, and
// each gets its row's result.
#pragma once

#include <cmath>

#include "flbench/gpu_kernel.cuh"

namespace flbench::gpu {

constexpr int MAX_BLOCK_THREADS = 1024;

struct Sum {
  static constexpr float IDENTITY = 0;
  __device__ float operator()(float a, float b) const { return a + b; }
};

struct Max {
  static constexpr float IDENTITY = -INFINITY;
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};

/// A row's threads lie along x. They are a power of two up to `LANES`, or else whole warps that
/// make up the block. Shuffles come first, then one shared slot per warp.
template <int LANES>
class ReduceAlongX {
 public:
  template <class Combine>
  __device__ float reduce(float value, Combine combine) {
    value = shuffle(value, combine);
    if (blockDim.x <= LANES) return value;
    // Successive reductions alternate between two buffers, so one barrier serves each.
    float* slots = shared_slots() + (reductions_++ % 2) * WARPS;
    const unsigned lane = threadIdx.x % LANES;
    if (lane == 0) slots[threadIdx.x / LANES] = value;
    __syncthreads();
    return shuffle(lane < blockDim.x / LANES ? slots[lane] : Combine::IDENTITY, combine);
  }

 private:
  static constexpr int WARPS = MAX_BLOCK_THREADS / LANES;
  static_assert(WARPS <= LANES, "one warp must be able to read every warp's slot");

  __device__ static float* shared_slots() {
    __shared__ float slots[2 * WARPS];
    return slots;
  }

  template <class Combine>
  __device__ static float shuffle(float value, Combine combine) {
    using Mask = decltype(__activemask());
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2) {
      const float other = __shfl_xor_sync(~Mask{0}, value, distance, LANES);
      if (distance < blockDim.x) value = combine(value, other);
    }
    return value;
  }

  int reductions_ = 0;
};

/// A row's threads lie along y, a power of two of them, and meet in a shared-memory tree.
struct ReduceAlongY {
  template <class Combine>
  __device__ float reduce(float value, Combine combine) {
    if (blockDim.y == 1) return value;
    __shared__ float slots[MAX_BLOCK_THREADS];
    float* mine = slots + threadIdx.y * blockDim.x + threadIdx.x;
    *mine = value;
    __syncthreads();
    for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
      if (threadIdx.y < half) *mine = combine(*mine, mine[half * blockDim.x]);
      __syncthreads();
    }
    value = slots[threadIdx.x];
    __syncthreads();
    return value;
  }
};

}  // namespace flbench::gpu
