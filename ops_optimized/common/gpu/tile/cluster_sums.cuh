// SPDX-License-Identifier: Apache-2.0
// Split-K's reduction within a cluster: a warp hands its accumulator to a warp of another block,
// through distributed shared memory. st.async completes on the receiver's mbarrier, so the sender
// waits for nothing, and may exit.
#pragma once

#include "ops_optimized/common/gpu/hopper/pipeline.cuh"
#include "ops_optimized/common/gpu/tile/accumulator.cuh"

namespace flbench::gpu::tile {

/// Without a cluster, a block is one by itself.
__device__ inline int cluster_index() {
  int index;
  asm("mov.u32 %0, %%clusterid.x;" : "=r"(index));
  return index;
}

__device__ inline int rank_in_cluster() {
  int rank;
  asm("mov.u32 %0, %%cluster_ctarank;" : "=r"(rank));
  return rank;
}

/// Of a slot for an accumulator of this width, a multiple of WIDTH_STEP.
__host__ __device__ constexpr int slot_bytes(int width) {
  return WARP_ROWS * width * sizeof(float);
}

/// `slot` and `arrival` are addresses in this block, and stand for the same places in `block`.
template <int COLUMNS>
__device__ void send_to_block(const Accumulator<COLUMNS>& acc, int width, int block, char* slot,
                              const hopper::Mbarrier& arrival) {
  const auto there = [&](uint32_t own) {
    uint32_t remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(own), "r"(block));
    return remote;
  };
  const uint32_t first = there(hopper::shared_address(slot)) + lane() * sizeof(float4);
  const uint32_t barrier = there(arrival.address());
  acc.template each<4, WIDTH_STEP>(width, [&](int i) {
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, "
        "[%5];" ::"r"(first + i * 128),
        "f"(acc.values[i]), "f"(acc.values[i + 1]), "f"(acc.values[i + 2]), "f"(acc.values[i + 3]),
        "r"(barrier)
        : "memory");
  });
}

/// Adds a slot that has arrived, to the accumulator's columns from `FIRST`.
template <int FIRST = 0, int COLUMNS>
__device__ void add_slot(Accumulator<COLUMNS>& acc, int width, const char* slot) {
  const float4* own = reinterpret_cast<const float4*>(slot) + lane();
  Accumulator<COLUMNS - FIRST>::template each<4, 2 * WIDTH_STEP>(width, [&](int i) {
    const float4 four = 2 * i < width ? own[i * 8] : float4{};
    float* sums = acc.values + FIRST / 2 + i;
    sums[0] += four.x;
    sums[1] += four.y;
    sums[2] += four.z;
    sums[3] += four.w;
  });
}

}  // namespace flbench::gpu::tile
