// SPDX-License-Identifier: Apache-2.0
// How a row of logits is shared out among its threads.
#pragma once

#include "ops_optimized/common/gpu/pack.cuh"

namespace flbench::sampling {

/// A row's threads are one block, or a cluster of `blocks`. Each count is a power of two.
struct Threads {
  __device__ explicit Threads(int blocks)
      : blocks(blocks),
        count(blocks * static_cast<int>(blockDim.x)),
        own(static_cast<int>((blockIdx.x & (blocks - 1)) * blockDim.x + threadIdx.x)) {}

  int blocks, count, own;
};

/// A row as vectors, which the threads take in turn. Past the row's end they hold -inf. Which
/// thread has a token must not depend on the row's alignment, or the draw would too.
template <class T>
class Vectors {
 public:
  static constexpr int SIZE = gpu::PACK_SIZE<T>;
  using Vector = gpu::Pack<T, SIZE>;
  /// A thread's vectors are in batches, which are loaded together, and have one bit each.
  static constexpr int BATCH = 4;
  static constexpr uint32_t ALL = ~0U;

  __device__ Vectors(const T* row, int count, Threads threads)
      : row_(row),
        threads_(threads),
        count_(count),
        packed_(gpu::misalignment(row) == 0 ? count : 0) {
    const int in_batch = BATCH * SIZE * threads_.count;
    batches_ = (count + in_batch - 1) / in_batch;
  }

  /// How many tokens a thread has, and the nth of them, which may be outside the row.
  __device__ int tokens_in_thread() const { return batches_ * BATCH * SIZE; }
  __device__ int token(int thread, int n) const {
    return (n / SIZE * threads_.count + thread) * SIZE + n % SIZE;
  }

  __device__ void prefetch() const {
    constexpr int LINE = 128 / sizeof(T);
    for (int i = threads_.own * LINE; i < count_; i += threads_.count * LINE)
      gpu::prefetch(row_ + i);
  }

  __device__ T logit(int token) const { return token < count_ ? row_[token] : T(-INFINITY); }

  /// Calls `body(vector, first_token)` for the thread's vectors that are `live` and reach `least`.
  /// Returns the bits of those. In a long row, several batches share a bit.
  template <class Body>
  __device__ uint32_t each(uint32_t live, float least, Body body) const {
    uint32_t reached = 0;
#pragma unroll 1
    for (int batch = 0; batch < batches_; ++batch) {
      const uint32_t bit = 1U << batch % 32;
      if ((live & bit) == 0) continue;
      const int first = token(threads_.own, batch * BATCH * SIZE);
      const int step = threads_.count * SIZE;
      Vector vectors[BATCH];
#pragma unroll
      for (int i = 0; i < BATCH; ++i) vectors[i] = load(first + i * step);
#pragma unroll
      for (int i = 0; i < BATCH; ++i) {
        if (vectors[i].max() < least) continue;
        reached |= bit;
        body(vectors[i], first + i * step);
      }
    }
    return reached;
  }

 private:
  __device__ Vector load(int first) const {
    Vector vector = Vector::gather([](int /*e*/) { return T(-INFINITY); });
    if (first + SIZE <= packed_) {
      vector = Vector::load(row_ + first);
    } else if (first < count_) {
      vector = gather(row_ + first, count_ - first);
    }
    return vector;
  }

  __device__ static __attribute__((noinline)) Vector gather(const T* source, int count) {
    return Vector::gather([&](int e) { return e < count ? __ldg(source + e) : T(-INFINITY); });
  }

  const T* row_;
  Threads threads_;
  int count_;
  int packed_;  ///< The tokens that vector loads can read.
  int batches_;
};

}  // namespace flbench::sampling
