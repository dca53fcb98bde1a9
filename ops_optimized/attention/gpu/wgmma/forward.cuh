// SPDX-License-Identifier: Apache-2.0
// FlashAttention-3's forward on Hopper: a persistent, warp-specialized kernel. The bound is the
// tensor cores, and at head dimension 64 the exponentials. This file chooses its tiles, and
// launches it.
#pragma once

#include "ops_optimized/attention/gpu/wgmma/forward_consumer.cuh"

namespace flbench::attention::forward {

template <class T, class S>
__global__ void __launch_bounds__(S::THREADS, 1)
    flash_forward_kernel(const __grid_constant__ Params params) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<S*>(memory);
  if (threadIdx.x < 4) prefetch_tensor_map((&params.q)[threadIdx.x]);
  Pipelines<S> pipelines(shared);
  gpu::grid_dependency_wait();
  const int warp = warp_uniform(static_cast<int>(threadIdx.x) / LANES);
  if (warp >= S::WARPS) {
    setmaxnreg_dec<S::CONSUMERS == 3 ? 32 : 40>();
    named_barrier_arrive(1, 2 * WARPGROUP);  // starts the ping-pong
    if (warp == S::WARPS) producer_loop(params, shared, pipelines);
  } else {
    setmaxnreg_inc<S::CONSUMERS == 3 ? 160 : 232>();
    Consumer<T, S>(params, warp, shared, pipelines).main_loop();
  }
#endif
}

/// Tiles of fewer warpgroups take less time each, which pays where they make no more waves.
inline int tile_rows_for(const Attention& p, int consumers, int resident) {
  const auto time = [&](int warpgroups) {
    const int tiles = TileSlots{Side::Queries, warpgroups * WARPGROUP_ROWS}.count(p);
    return int64_t{tiles_in(tiles * p.batches * p.q.heads, resident)} * (warpgroups + 3);
  };
  int best = consumers;
  for (int fewer = consumers - 1; fewer > 0; --fewer)
    best = time(fewer) < time(best) ? fewer : best;
  return best * WARPGROUP_ROWS;
}

template <class T, class S>
KernelResult start(const KernelCall& call, const char* name, const Attention& p) {
  const gpu::BlockShape shape{S::THREADS, sizeof(S), 1, true};
  const int resident =
      gpu::capacity(reinterpret_cast<const void*>(flash_forward_kernel<T, S>), shape);
  if (resident == 0) return declined("a block does not fit this card");
  MaskBlocks mask;
  if (const KernelResult result = prepare_mask(call, p, Side::Queries, mask);
      result.code != KernelResult::Ran)
    return result;
  const TileSlots slots{Side::Queries, tile_rows_for(p, S::CONSUMERS, resident)};
  // A section's K and V take a third of L2.
  const int64_t fitting =
      call.device->cache_bytes / 3 / (2 * int64_t{p.k.rows} * (p.k.width + p.v.width));
  const Params params{tensor_map_of(p, p.q, WARPGROUP_ROWS),
                      tensor_map_of(p, p.k, S::KEYS),
                      tensor_map_of(p, p.v, S::KEYS),
                      tensor_map_of(p, p.out, WARP_ROWS),
                      mask,
                      p,
                      {call, p, slots, p.q.heads, std::max<int64_t>(1, fitting) * p.group,
                       /*last_waves=*/2, mask.classes != nullptr, resident},
                      p.group};
  return gpu::launch_shaped(call, name, flash_forward_kernel<T, S>, params.scheduler.blocks(),
                            shape, params);
}

template <class T, bool EDITS>
KernelResult run(const KernelCall& call, const Attention& p) {
  const int widest = std::max(p.q.width, p.v.width);
  // Three warpgroups have no registers for a softcap.
  if (widest <= 64 && p.logits.softcap == 0)
    return start<T, SharedStorage<64, 64, EDITS>>(call, "flash_wgmma_64", p);
  if (widest <= 80) return start<T, SharedStorage<80, 80, EDITS>>(call, "flash_wgmma_80", p);
  if (widest <= 96) return start<T, SharedStorage<96, 96, EDITS>>(call, "flash_wgmma_96", p);
  if (widest <= 128) return start<T, SharedStorage<128, 128, EDITS>>(call, "flash_wgmma_128", p);
  if (widest <= 192 && p.v.width <= 128)
    return start<T, SharedStorage<192, 128, EDITS>>(call, "flash_wgmma_192", p);
  return start<T, SharedStorage<256, 256, EDITS>>(call, "flash_wgmma_256", p);
}

extern template KernelResult run<__half, false>(const KernelCall&, const Attention&);
extern template KernelResult run<__half, true>(const KernelCall&, const Attention&);

}  // namespace flbench::attention::forward
