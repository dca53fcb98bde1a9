// SPDX-License-Identifier: Apache-2.0
// Reductions among the threads that share a row. Every thread of the block must take part, and
// each gets its row's result.
//
// A reduction works on a pair of floats, so that two values cost one barrier. It is written in
// terms of `across(value, combine)`, which combines one float from each of some threads.
#pragma once

#include <cfloat>

#include "ops_optimized/common/gpu/cluster.cuh"
#include "ops_optimized/common/gpu/math.cuh"

namespace flbench::gpu {

constexpr int MAX_BLOCK_THREADS = 1024;

struct Add {
  __device__ float operator()(float a, float b) const { return a + b; }
};

/// Sums the first `COUNT` members.
template <int COUNT>
struct Sums {
  static constexpr float IDENTITY = 0;
  static constexpr int SUMS = COUNT;

  template <class Across>
  __device__ static Pair<float> reduce(Pair<float> value, Across across) {
    return {across(value.first, Add{}), COUNT == 2 ? across(value.second, Add{}) : 0};
  }
};

/// The online softmax's merge, of pairs of a maximum and a sum of exp(x - maximum).
struct OnlineSoftmax {
  /// It is finite, so that a thread with only -inf gives 0 and not inf - inf.
  static constexpr float IDENTITY = -FLT_MAX;
  static constexpr int SUMS = 0;

  template <class Across>
  __device__ static Pair<float> reduce(Pair<float> value, Across across) {
    const float row_max = across(value.first, [](float a, float b) { return fmaxf(a, b); });
    return {row_max, across(value.second * Math<float>::exp(value.first - row_max), Add{})};
  }
};

/// A row's threads lie along x. They are a power of two up to `LANES`, or else whole warps of a
/// block or a cluster. The reduction goes by warp shuffles, then shared memory, then distributed
/// shared memory.
template <int LANES>
class ReduceAlongX {
 public:
  __device__ explicit ReduceAlongX(int blocks = 1)
      : blocks_(blocks),
        warps_(blockDim.x / LANES),
        first_slot_(threadIdx.y * (warps_ + warps_ % 2)) {
    if (warps_ > 1 && warps_ % 2 == 1 && threadIdx.x < 2) slots(threadIdx.x)[warps_] = {0, 0};
    if constexpr (cluster::IS_COMPILED) {
      if (blocks_ > 1) cluster::open(blocks_);
    }
  }

  template <class Reduction>
  __device__ Pair<float> reduce(Pair<float> value) {
    if (blockDim.x < LANES) return Reduction::reduce(value, Shuffle{blockDim.x});
    value = Reduction::reduce(value, Shuffle{LANES});
    if (blockDim.x == LANES) return value;
    // Successive reductions alternate between two buffers, so one barrier serves each.
    if (threadIdx.x % LANES == 0) slots(round_)[threadIdx.x / LANES] = value;
    __syncthreads();
    value = merge<Reduction>(slots(round_), warps_);
    if constexpr (cluster::IS_COMPILED) {
      if (blocks_ > 1) value = merge<Reduction>(cluster::exchange(value, blocks_, round_), blocks_);
    }
    ++round_;
    return value;
  }

  /// `flag` is the same for all of a row's threads.
  __device__ bool any(bool flag) const {
    if (blockDim.y == 1) return flag;
    return warps_ > 1 ? __syncthreads_or(flag) : __any_sync(~Mask{0}, flag);
  }

 private:
  using Mask = decltype(__activemask());
  static constexpr int WARPS = MAX_BLOCK_THREADS / LANES;
  static_assert(WARPS <= LANES, "one warp must be able to read every warp's slot");

  struct Shuffle {
    unsigned lanes;  ///< A power of two.

    template <class Combine>
    __device__ float operator()(float value, Combine combine) const {
#pragma unroll
      for (unsigned distance = 1; distance < LANES; distance *= 2) {
        if (distance >= lanes) break;
        value = combine(value, __shfl_xor_sync(~Mask{0}, value, distance, LANES));
      }
      return value;
    }
  };

  __device__ Pair<float>* slots(int round) const {
    constexpr int PADDED = WARPS + WARPS / 2;
    __shared__ __align__(16) Pair<float> all[2 * PADDED];
    return all + round % 2 * PADDED + first_slot_;
  }

  /// Reduces two or more slots. An odd count of them is followed by zeros.
  template <class Reduction>
  __device__ static Pair<float> merge(const Pair<float>* slots, unsigned count) {
    if (Reduction::SUMS > 0 &&
        count <= 8) {  // independent loads wait less than a chain of shuffles
      Pair<float> total{0, 0};
#pragma unroll
      for (unsigned i = 0; i < 8; i += 2) {
        const float4 two = i < count ? *reinterpret_cast<const float4*>(slots + i) : float4{};
        total = {total.first + (two.x + two.z), total.second + (two.y + two.w)};
      }
      return total;
    }
    const unsigned lanes = 1U << (32 - __clz(count - 1));
    const unsigned slot = threadIdx.x & (lanes - 1);
    return Reduction::reduce(slot < count ? slots[slot] : Pair<float>{Reduction::IDENTITY, 0},
                             Shuffle{lanes});
  }

  int blocks_, warps_, first_slot_;
  int round_ = 0;
};

/// A row's threads lie along y, a power of two of them, and meet in a shared-memory tree.
class ReduceAlongY {
 public:
  template <class Reduction>
  __device__ Pair<float> reduce(Pair<float> value) {
    if (blockDim.y == 1) return value;
    return Reduction::reduce(value, [](float own, auto combine) {
      float* top = shared_slots() + threadIdx.x;
      float* mine = top + threadIdx.y * blockDim.x;
      *mine = own;
      __syncthreads();
      for (unsigned half = blockDim.y / 2; half > 0; half /= 2) {
        if (threadIdx.y < half) *mine = combine(*mine, mine[half * blockDim.x]);
        __syncthreads();
      }
      own = *top;
      __syncthreads();
      return own;
    });
  }

 private:
  __device__ static float* shared_slots() {
    __shared__ float slots[MAX_BLOCK_THREADS];
    return slots;
  }
};

}  // namespace flbench::gpu
