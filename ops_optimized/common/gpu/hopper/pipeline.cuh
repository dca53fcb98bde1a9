// SPDX-License-Identifier: Apache-2.0
// A TMA pipeline: a ring of shared-memory stages between producer threads and consumer
// warps. Each stage has a "full" mbarrier, which counts transaction bytes, and an "empty" one.
#pragma once

#include "ops_optimized/common/gpu/hopper/support.cuh"

namespace flbench::gpu::hopper {

class Mbarrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  /// Arrives, and makes the phase wait for this many bytes from TMA too.
  __device__ void arrive_expect_tx(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  /// Arrives once the thread's cp.async copies so far have completed.
  __device__ void arrive_after_async_copies() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                 : "memory");
  }

  /// A warp arrives once on this mbarrier in each of the cluster's `blocks`.
  __device__ void arrive_cluster(int blocks) {
    asm volatile(
        "{ .reg .pred own, other; .reg .b32 rank, twin; "
        "setp.eq.u32 own, %1, 0; setp.lt.and.u32 other, %1, %2, !own; "
        "mov.u32 rank, %%cluster_ctarank; xor.b32 rank, rank, %3; "
        "mapa.shared::cluster.u32 twin, %0, rank; "
        "@own mbarrier.arrive.shared::cta.b64 _, [%0]; "
        "@other mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(address()),
        "r"(threadIdx.x % LANES), "r"(blocks), "r"(threadIdx.x & (blocks - 1))
        : "memory");
  }

  /// Waits for the phase of this parity to complete. On a new mbarrier, parity 1 passes at once.
  __device__ void wait(int parity) {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; "
        "@!done bra again; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }

  __device__ uint32_t address() const { return shared_address(&state_); }

 private:
  uint64_t state_;
};

/// A cluster-wide barrier. It publishes newly initialized mbarriers and no other writes, since a
/// release would wait for all of those to reach memory.
__device__ inline void cluster_sync() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/// Each thread holds its own pipeline state: a stage index and a phase parity.
class Pipeline {
 public:
  struct Barriers {
    Mbarrier full, empty;
  };

  /// Every thread constructs one. The cluster's `blocks`, a power of two, multicast into each
  /// other's stages, so a stage is empty once every block's `consumers` have released it. Consumers
  /// are warps, or threads with thread_release_and_advance().
  __device__ Pipeline(Barriers* barriers, int stages, int consumers, int blocks)
      : Pipeline(barriers, stages, blocks) {
    initialize(threadIdx.x / LANES, (blockDim.x + LANES - 1) / LANES, consumers, 1);
    publish();
  }

  /// The same in steps, so that a producer can do its own setup meanwhile. Some warps call
  /// initialize(), and then every thread publish().
  __device__ Pipeline(Barriers* barriers, int stages, int blocks)
      : barriers_(barriers), stages_(stages), blocks_(blocks) {}

  /// This is number `warp` of the `warps` that share out the mbarriers; one warp's lanes would take
  /// turns. Each of the `producers` acquires every stage, for its own copies.
  __device__ void initialize(int warp, int warps, int consumers, int producers) {
    const int first = warp_uniform(warp);
    if (threadIdx.x % LANES == 0) {
#pragma unroll 1
      for (int stage = first; stage < stages_; stage += warps) {
        barriers_[stage].full.init(producers);
        barriers_[stage].empty.init(consumers * blocks_);
      }
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
  }

  __device__ void publish() const { blocks_ > 1 ? cluster_sync() : __syncthreads(); }

  /// The same, for warps that call it at different places in the code.
  __device__ void publish_unaligned() const {
    blocks_ > 1 ? cluster_sync() : unaligned_barrier_sync(0, blockDim.x);
  }

  __device__ int stage() const { return stage_; }
  __device__ int parity() const { return parity_; }

  /// Waits for the stage to be empty. Returns the mbarrier on which `bytes` of copies must
  /// complete.
  __device__ Mbarrier& producer_acquire(int bytes) {
    barriers_[stage_].empty.wait(parity_ ^ 1);
    barriers_[stage_].full.arrive_expect_tx(bytes);
    return barriers_[stage_].full;
  }

  /// The wait alone, for a warp that then elects a lane to arrive and copy.
  __device__ Mbarrier& producer_wait() {
    barriers_[stage_].empty.wait(parity_ ^ 1);
    return barriers_[stage_].full;
  }

  __device__ void consumer_wait() { barriers_[stage_].full.wait(parity_); }

  /// Every lane of a consumer warp calls it. If the warp has read the stage with its own loads, a
  /// __syncwarp() must come first.
  __device__ void consumer_release(int stage) { barriers_[stage].empty.arrive_cluster(blocks_); }

  __device__ void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  /// Releases the current stage and advances. It is for pipelines without a cluster.
  __device__ void release_and_advance() {
    if (elect_one()) barriers_[stage_].empty.arrive();
    advance();
  }

  /// The same for one thread, whose own arrival then orders its own loads from the stage.
  __device__ void thread_release_and_advance() {
    barriers_[stage_].empty.arrive();
    advance();
  }

  /// Every thread calls it last, so that no block exits while another can still signal it.
  __device__ void sync_before_exit() const {
    if (blocks_ > 1) cluster_sync();
  }

 private:
  Barriers* barriers_;
  int stages_, blocks_;
  int stage_ = 0, parity_ = 0;
};

/// A pipeline from one producer, in a block with no cluster. A block-wide barrier must follow.
__device__ inline Pipeline open_pipeline(Pipeline::Barriers* barriers, int stages, int consumers) {
  Pipeline pipeline(barriers, stages, 1);
  pipeline.initialize(threadIdx.x / LANES, blockDim.x / LANES, consumers, 1);
  return pipeline;
}

/// The producer warp waits for the next stage, and one lane calls `load(stage, full)`.
template <class Load>
__device__ void produce(Pipeline& pipeline, int bytes, Load load) {
  Mbarrier& full = pipeline.producer_wait();
  __syncwarp();
  if (elect_one()) {
    full.arrive_expect_tx(bytes);
    load(pipeline.stage(), full);
  }
  pipeline.advance();
}

}  // namespace flbench::gpu::hopper
