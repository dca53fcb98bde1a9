// SPDX-License-Identifier: Apache-2.0
// A one-stage pipeline that carries a small value from the producer thread to the consumers. A
// persistent kernel uses it to broadcast the tile scheduler's next work tile.
#pragma once

#include "ops_optimized/common/gpu/hopper/pipeline.cuh"

namespace flbench::gpu::hopper {

template <class Value>
class ValuePipeline {
 public:
  struct Storage {
    Mbarrier full, empty;
    Value value;
  };

  /// Every thread constructs one. A block-wide barrier, such as a Pipeline's, must follow.
  __device__ ValuePipeline(Storage& storage, int consumer_threads) : storage_(storage) {
    if (threadIdx.x > 0) return;
    storage.full.init(1);
    storage.empty.init(consumer_threads);
  }

  /// Waits until every consumer has popped the previous value.
  __device__ void push(const Value& value) {
    storage_.empty.wait(parity_ ^= 1);
    storage_.value = value;
    storage_.full.arrive();
  }

  /// The same for a converged warp, whose lanes all have the value.
  __device__ void push_by_warp(const Value& value) {
    storage_.empty.wait(parity_ ^= 1);
    __syncwarp();  // or a lane could miss the phase that the push leads to
    if (!elect_one()) return;
    storage_.value = value;
    storage_.full.arrive();
  }

  __device__ Value pop() {
    storage_.full.wait(parity_);
    parity_ ^= 1;
    const Value value = storage_.value;
    storage_.empty.arrive();
    return value;
  }

 private:
  Storage& storage_;
  int parity_ = 0;
};

}  // namespace flbench::gpu::hopper
