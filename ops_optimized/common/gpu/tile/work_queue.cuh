// SPDX-License-Identifier: Apache-2.0
// How a persistent kernel's work tiles get about: a counter hands them to blocks, and a queue takes
// them from a block's producer warp to its consumers.
#pragma once

#include "ops_optimized/common/gpu/hopper/pipeline.cuh"

namespace flbench::gpu::tile {

/// An atomic counter in uninitialized memory. Clearing it would take a launch, so its high bits are
/// a tag that says it has been opened. The last block to count removes the tag, for the next use of
/// the memory, which may be a replay of the same CUDA graph.
class TileCounter {
 public:
  /// One thread of the first block calls it.
  __device__ void open() { atomicExch(&word_, TAG << COUNT_BITS); }

  /// Returns each number under `total` to one caller. There must be that many calls.
  __device__ int take(int total) {
    unsigned long long word;
    do {
      word = atomicAdd(&word_, 1);
    } while (word >> COUNT_BITS != TAG);
    const int count = word & ((1 << COUNT_BITS) - 1);
    if (count == total - 1) atomicExch(&word_, 0);
    return count;
  }

 private:
  static constexpr int COUNT_BITS = 30;
  static constexpr unsigned long long TAG = 0x1fe9d36b5;

  unsigned long long word_;
};

/// A ring of `DEPTH` work tiles in shared memory. Consumers read a tile in place for as long as
/// they need it, while the producer loads operands for the next ones.
template <class Work, int DEPTH>
class WorkQueue {
 public:
  struct Storage {
    Work tiles[DEPTH];
    hopper::Pipeline::Barriers barriers[DEPTH];
  };

  /// Every thread constructs one. A block-wide barrier must follow.
  __device__ WorkQueue(Storage& storage, int consumer_threads)
      : storage_(storage), pipeline_(storage.barriers, DEPTH, 1) {
    pipeline_.initialize(threadIdx.x / hopper::LANES, blockDim.x / hopper::LANES, consumer_threads,
                         hopper::LANES);
  }

  /// The producer's lanes fill this in, and then all push().
  __device__ Work& back() {
    pipeline_.producer_wait();
    __syncwarp();
    return storage_.tiles[pipeline_.stage()];
  }

  __device__ void push() {
    storage_.barriers[pipeline_.stage()].full.arrive();
    pipeline_.advance();
  }

  __device__ const Work& front() {
    pipeline_.consumer_wait();
    return storage_.tiles[pipeline_.stage()];
  }

  /// Moves on from front(). Returns its slot, which stays valid until it is released.
  __device__ int pop() {
    const int slot = pipeline_.stage();
    pipeline_.advance();
    return slot;
  }

  __device__ const Work& operator[](int slot) const { return storage_.tiles[slot]; }
  __device__ void release(int slot) { storage_.barriers[slot].empty.arrive(); }

 private:
  Storage& storage_;
  hopper::Pipeline pipeline_;
};

}  // namespace flbench::gpu::tile
