// SPDX-License-Identifier: Apache-2.0
// Exchanges partial results among the blocks of a cluster, through distributed shared memory. For a
// card older than Hopper it compiles to nothing, and has_clusters() is false.
//
// A cluster-wide barrier would also wait for each thread's stores to global memory. Here a block
// sends its value with st.async, which completes on an mbarrier beside the receiver's slots. A
// block cannot exit before every peer's value has arrived, so none is sent to a block that is gone.
#pragma once

#include "flbench/gpu_kernel.cuh"
#include "ops_optimized/common/row_operator.h"

namespace flbench::gpu::cluster {

constexpr int MAX_BLOCKS = 16;

#if FLBENCH_GPU_HOPPER_PTX

/// It is double-buffered by round, so a fast peer never overwrites what is still being read.
struct alignas(16) ExchangeBuffer {
  Pair<float> slots[MAX_BLOCKS];
  uint64_t arrivals;
};

__device__ inline ExchangeBuffer& exchange_buffer(int round) {
  __shared__ ExchangeBuffer both[2];
  return both[round % 2];
}

__device__ inline uint32_t address(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

__device__ inline uint32_t address_in(uint32_t block, const void* shared) {
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address(shared)), "r"(block));
  return remote;
}

/// Every thread calls this once, before any exchange.
__device__ inline void open(int blocks) {
  if (threadIdx.x < 2) {
    if (blocks % 2 == 1) exchange_buffer(threadIdx.x).slots[blocks] = {0, 0};
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(
        address(&exchange_buffer(threadIdx.x).arrivals)));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}

/// Returns each block's value, by rank, and zeros after an odd count. Every thread calls it, with a
/// __syncthreads() in between rounds, which count from 0.
__device__ inline const Pair<float>* exchange(Pair<float> value, int blocks, int round) {
  if (round == 0) asm volatile("barrier.cluster.wait;" ::: "memory");
  ExchangeBuffer& buffer = exchange_buffer(round);
  if (threadIdx.x == 0) {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(&buffer.arrivals)),
        "r"(blocks * static_cast<int>(sizeof(value)))
        : "memory");
  }
  if (threadIdx.x < blocks) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%1, %2}, [%3];" ::
            "r"(address_in(threadIdx.x, &buffer.slots[blockIdx.x % blocks])),
        "f"(value.first), "f"(value.second), "r"(address_in(threadIdx.x, &buffer.arrivals))
        : "memory");
  }
  for (uint32_t done = 0; done == 0;) {
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
        "selp.u32 %0, 1, 0, p; }"
        : "=r"(done)
        : "r"(address(&buffer.arrivals)), "r"(round / 2 % 2)
        : "memory");
  }
  return buffer.slots;
}

/// A cluster-wide barrier, after which a block may load what its peers wrote to their shared
/// memory. It must follow an exchange, and another must come before any block exits.
__device__ inline void sync() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ inline uint4 load_from(uint32_t block, const uint4* shared) {
  uint4 words;
  asm volatile("ld.shared::cluster.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
               : "r"(address_in(block, shared))
               : "memory");
  return words;
}

constexpr bool IS_COMPILED = true;

#else

__device__ void open(int blocks);
__device__ const Pair<float>* exchange(Pair<float> value, int blocks, int round);
__device__ void sync();
__device__ uint4 load_from(uint32_t block, const uint4* shared);
constexpr bool IS_COMPILED = false;

#endif

}  // namespace flbench::gpu::cluster
