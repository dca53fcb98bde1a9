// SPDX-License-Identifier: Apache-2.0
// A ring of stages in shared memory, between one thread that fills them by TMA and the warps that
// read them. Each stage has a "full" mbarrier, which counts bytes, and an "empty" one.
#pragma once

#include "ops_optimized/common/gpu/hopper/support.cuh"

namespace flbench::gpu::hopper {

class Barrier {
 public:
  __device__ void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  /// Arrives, and makes the phase wait for this many bytes from TMA too.
  __device__ void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  /// A warp arrives once here, and at this barrier's twin in each of the cluster's other `blocks`.
  __device__ void arrive_everywhere(int blocks) {
    asm volatile(
        "{ .reg .pred own, other; .reg .b32 rank, twin; "
        "setp.eq.u32 own, %1, 0; setp.lt.and.u32 other, %1, %2, !own; "
        "mov.u32 rank, %%cluster_ctarank; xor.b32 rank, rank, %1; "
        "@other mapa.shared::cluster.u32 twin, %0, rank; "
        "@own mbarrier.arrive.shared::cta.b64 _, [%0]; "
        "@other mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::"r"(address()),
        "r"(threadIdx.x % LANES), "r"(blocks)
        : "memory");
  }

  /// Returns once the phase of this parity has ended. A new barrier has ended one of parity 1.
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

/// Every thread of every block of the cluster. It publishes new barriers and no other writes, since
/// a release would wait for all of them to reach memory.
__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

/// Each thread has its own place in the ring.
class Ring {
 public:
  struct Barriers {
    Barrier full, empty;
  };

  /// Every thread makes one. The cluster's `blocks`, a power of two, fill each other's stages, so a
  /// stage is empty once the `readers` of each have released it. They are warps, or for
  /// pass_on_alone(), threads.
  __device__ Ring(Barriers* barriers, int stages, int readers, int blocks)
      : barriers_(barriers), stages_(stages), blocks_(blocks) {
    if (threadIdx.x < stages) {
      barriers[threadIdx.x].full.init(1);
      barriers[threadIdx.x].empty.init(readers * blocks);
      asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    blocks > 1 ? sync_cluster() : __syncthreads();
  }

  __device__ int stage() const { return stage_; }
  __device__ int parity() const { return parity_; }

  /// For the filling thread. Returns the barrier that its copies of `bytes` must signal.
  __device__ Barrier& claim(int bytes) {
    barriers_[stage_].empty.wait(parity_ ^ 1);
    barriers_[stage_].full.expect(bytes);
    return barriers_[stage_].full;
  }

  __device__ void wait_until_full() { barriers_[stage_].full.wait(parity_); }

  /// For each lane of a reading warp. After loads of its own from the stage, the warp needs a
  /// __syncwarp() first.
  __device__ void release(int stage) { barriers_[stage].empty.arrive_everywhere(blocks_); }

  __device__ void advance() {
    if (++stage_ < stages_) return;
    stage_ = 0;
    parity_ ^= 1;
  }

  /// In a ring of one block: releases the current stage, and advances.
  __device__ void pass_on() {
    if (is_elected()) barriers_[stage_].empty.arrive();
    advance();
  }

  /// The same for one thread, so that its own loads from the stage precede an arrival of its own.
  __device__ void pass_on_alone() {
    barriers_[stage_].empty.arrive();
    advance();
  }

  /// Every thread calls it last, so that no block leaves while another can still signal it.
  __device__ void close() const {
    if (blocks_ > 1) sync_cluster();
  }

 private:
  Barriers* barriers_;
  int stages_, blocks_;
  int stage_ = 0, parity_ = 0;
};

}  // namespace flbench::gpu::hopper
