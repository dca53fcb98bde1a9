// SPDX-License-Identifier: Apache-2.0
// The histogram of a radix select. Each block of a row counts into its own shared memory, and then
// sums every block's counts for itself.
#pragma once

#include "ops_optimized/common/gpu/reduce.cuh"

namespace flbench::sampling {

class Histogram {
 public:
  /// The bin that has some element, as one thread of each block knows it.
  struct Place {
    int bin = 0;
    int rank = 0;  ///< The element's in that bin, from 1. In the other threads it is 0.
    int count = 0;
    int total = 0;  ///< Of all the bins. Every thread has it.
  };

  /// The base-2 logarithm of the number of bins, which is four for each thread of a block.
  __device__ static int bits() { return 33 - __clz(blockDim.x); }

  /// `readers` is the number of blocks that read the one before, or 0 for the first. A reduction
  /// among the row's threads must lie between the two.
  __device__ explicit Histogram([[maybe_unused]] int readers) {
    if constexpr (gpu::cluster::IS_COMPILED) {
      if (readers > 1) gpu::cluster::sync();
    }
    bins()[threadIdx.x] = {0, 0, 0, 0};
    __syncthreads();
  }

  __device__ static void add(uint32_t bin) { atomicAdd(&bins()->x + bin, 1U); }

  /// Finds the nth element from the first bin on. Every thread calls it, once it has added its own.
  __device__ static Place find(int nth, int blocks) {
    __shared__ int of_warps[LANES];
    const uint4 own = own_bins(blocks);
    const int warp = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    const Scan in_warp = across_warp(static_cast<int>(own.x + own.y + own.z + own.w));
    if (lane == 0) of_warps[warp] = in_warp.total;
    __syncthreads();
    const int of_warp = lane < static_cast<int>(blockDim.x) / LANES ? of_warps[lane] : 0;
    nth -= in_warp.before + across_warp(lane < warp ? of_warp : 0).total;
    Place place{0, 0, 0, across_warp(of_warp).total};
    const uint32_t counts[] = {own.x, own.y, own.z, own.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const auto count = static_cast<int>(counts[i]);
      if (nth > 0 && nth <= count)
        place = {static_cast<int>(4 * threadIdx.x) + i, nth, count, place.total};
      nth -= count;
    }
    return place;
  }

 private:
  static constexpr int LANES = FLBENCH_GPU_LANES;

  struct Scan {
    int before, total;
  };

  __device__ static uint4* bins() {
    __shared__ uint4 all[gpu::MAX_BLOCK_THREADS];
    return all;
  }

  __device__ static uint4 own_bins([[maybe_unused]] int blocks) {
    if constexpr (gpu::cluster::IS_COMPILED) {
      if (blocks > 1) {
        gpu::cluster::sync();
        uint4 sum{};
#pragma unroll 8
        for (int block = 0; block < blocks; ++block) {
          const uint4 part = gpu::cluster::load_from(block, bins() + threadIdx.x);
          sum = {sum.x + part.x, sum.y + part.y, sum.z + part.z, sum.w + part.w};
        }
        return sum;
      }
    }
    __syncthreads();
    return bins()[threadIdx.x];
  }

  __device__ static Scan across_warp(int count) {
    Scan scan{0, count};
#pragma unroll
    for (int distance = 1; distance < LANES; distance *= 2) {
      const int other = __shfl_xor_sync(~decltype(__activemask()){}, scan.total, distance, LANES);
      scan.before += (threadIdx.x & distance) != 0 ? other : 0;
      scan.total += other;
    }
    return scan;
  }
};

}  // namespace flbench::sampling
