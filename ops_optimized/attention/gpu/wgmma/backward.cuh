// SPDX-License-Identifier: Apache-2.0
// The Hopper backward: a persistent, warp-specialized kernel between a preprocess and a
// postprocess. This file chooses its consumers, and how its tiles are split. dQ is reduced into an
// fp32 accumulator in global memory, in no fixed order, so the result is not deterministic.
#pragma once

#include "ops_optimized/attention/gpu/wgmma/backward_split_keys.cuh"
#include "ops_optimized/attention/gpu/wgmma/backward_split_roles.cuh"

namespace flbench::attention::backward {

template <class T, class S>
__global__ void __launch_bounds__(THREADS, 1)
    flash_backward_kernel(const __grid_constant__ Params<S> params) {
#if FLBENCH_GPU_WGMMA
  extern __shared__ __align__(BOX_ALIGNMENT) char memory[];
  auto& shared = *reinterpret_cast<S*>(memory);
  if (threadIdx.x < 6) prefetch_tensor_map((&params.q)[threadIdx.x]);
  Pipelines<S> pipelines(shared);
  gpu::grid_dependency_wait();
  gpu::launch_dependents();
  const int warp = warp_uniform(static_cast<int>(threadIdx.x) / LANES);
  if (warp >= WARPS) {
    setmaxnreg_dec<24>();
    if (warp == WARPS) producer_loop(params, shared, pipelines);
  } else {
    setmaxnreg_inc<240>();
    typename S::template Consumer<T>(params, warp, shared, pipelines).main_loop();
  }
#endif
}

/// The split with the least time, by an estimate in main-loop steps.
template <class S>
Split split_for(const Attention& p, const MaskBlocks& mask, int resident) {
  constexpr double STEP_BYTES = 6e6;  // what memory moves in the time of a step
  constexpr double TILE_STEPS = 1.5, SPLIT_TILE_STEPS = 2.5;
  // Packed sequences are taken to be up to twice their mean length.
  const int64_t queries = std::min<int64_t>(
      p.most_queries, 2 * int64_t{p.q.rows} * p.batches / std::max(1, p.sequences - p.is_packed()));
  const int steps = tiles_in(
      std::clamp<int64_t>(int64_t{p.left} + p.right + S::KEYS, 1, std::max<int64_t>(1, queries)),
      S::QUERIES);
  const double tiles = static_cast<double>(p.batches) * p.k.heads * tiles_in(p.k.rows, S::KEYS);
  const bool is_triangular = p.is_packed() || (p.right < p.k.rows && p.left >= p.q.rows) ||
                             (mask.classes != nullptr && mask.counts.column > 1);
  const auto time = [&](Split split) {
    const double longest = p.group / split.of_heads * tiles_in(steps, split.of_queries);
    const double fixed = split.parts() > 1 ? SPLIT_TILE_STEPS : TILE_STEPS;
    const double waves = tiles * split.parts() / resident;
    const double passes = 24.0 * p.batches * p.k.heads * p.k.rows * S::HEAD_DIM / STEP_BYTES;
    return (split.parts() > 1 ? passes : 0) +
           (is_triangular ? std::max(longest + fixed, waves * (longest / 2 + fixed) + longest / 8)
                          : std::ceil(waves) * (longest + fixed));
  };
  // A work tile has one map of steps, so heads with their own masks cannot share one.
  const bool has_head_masks = mask.classes != nullptr && mask.counts.head > 1;
  Split best{has_head_masks ? p.group : 1, 1};
  for (int heads = best.of_heads; heads <= p.group && tiles * heads < 16 * resident; ++heads) {
    if (p.group % heads != 0) continue;
    for (int parts = 1; parts <= std::min({steps, resident, 64}); parts += 1 + parts / 4)
      best = time({heads, parts}) < time(best) ? Split{heads, parts} : best;
  }
  return best;
}

template <class T, class S>
KernelResult start(const KernelCall& call, const char* name, const Attention& p) {
  const gpu::BlockShape shape{THREADS, sizeof(S), 1, true};
  const int resident =
      gpu::capacity(reinterpret_cast<const void*>(flash_backward_kernel<T, S>), shape);
  if (resident == 0) return declined("a block does not fit this card");
  MaskBlocks mask;
  KernelResult result = prepare_mask(call, p, Side::Keys, mask);
  const auto then = [&](auto launch) {
    if (result.code == KernelResult::Ran) result = launch();
  };
  Normalizer* normalizers = nullptr;
  if (mask.kind == MaskBlocks::BIAS) {
    normalizers = static_cast<Normalizer*>(
        call.workspace(sizeof(Normalizer) * p.batches * p.q.heads * p.q.rows));
    then([&] { return mma_normalizers(call, p, normalizers); });
  }
  const Split split = split_for<S>(p, mask, resident);
  const bool has_one_writer = S::HEAD_DIM <= 128 && p.k.rows <= S::KEYS && !p.is_packed() &&
                              mask.classes == nullptr && p.left == UNLIMITED &&
                              (p.right == UNLIMITED || !p.is_bottom_right);
  const bool walks_down = p.group / split.of_heads > 2;
  const Params<S> params{tensor_map_of(p, p.q, S::QUERIES),
                         tensor_map_of(p, p.k, S::KEYS),
                         tensor_map_of(p, p.v, S::KEYS),
                         tensor_map_of(p, p.dout, S::QUERIES),
                         tensor_map_of(p, p.dk, WARP_ROWS),
                         tensor_map_of(p, p.dv, WARP_ROWS),
                         mask,
                         p,
                         {call,
                          p,
                          {Side::Keys, S::KEYS},
                          p.k.heads * split.parts(),
                          /*section=*/1,
                          /*last_waves=*/walks_down ? 1 : 2,
                          mask.classes != nullptr,
                          resident},
                         {call, p, split.parts() > 1, has_one_writer},
                         split,
                         p.group / split.of_heads,
                         walks_down ? -1 : 1};
  const auto& workspace = params.workspace;
  const gpu::BlockShape pass{workspace.THREADS, 0, 1, true};
  then([&] {
    return gpu::launch_shaped(call, name, preprocess_kernel<T, S::QUERIES, S::HEAD_DIM>,
                              workspace.tiles(), pass, p, workspace, normalizers);
  });
  then([&] {
    return gpu::launch_shaped(call, name, flash_backward_kernel<T, S>, params.scheduler.blocks(),
                              shape, params);
  });
  then([&] {
    return gpu::launch_shaped(call, name, postprocess_kernel<T, S::QUERIES, S::HEAD_DIM>,
                              workspace.tiles(), pass, p, workspace);
  });
  return result;
}

template <class T, bool EDITS>
KernelResult run(const KernelCall& call, const Attention& p) {
  const int widest = std::max(p.q.width, p.v.width);
  if (widest <= 64 && p.logits.softcap == 0)
    return start<T, SplitKeys<64, 64, EDITS>>(call, "flash_wgmma_64", p);
  if (widest <= 80) return start<T, SplitKeys<80, 80, EDITS>>(call, "flash_wgmma_80", p);
  if (widest <= 96) return start<T, SplitKeys<96, 96, EDITS>>(call, "flash_wgmma_96", p);
  if (widest <= 128) return start<T, SplitKeys<128, 128, EDITS>>(call, "flash_wgmma_128", p);
  if (widest > 192 || p.v.width > 128)
    return start<T, SplitRoles<256, 256>>(call, "flash_wgmma_256", p);
  using Latent = std::conditional_t<EDITS, SplitRoles<192, 128>, SplitKeys<192, 128, false>>;
  return start<T, Latent>(call, "flash_wgmma_192", p);
}

extern template KernelResult run<__half, false>(const KernelCall&, const Attention&);
extern template KernelResult run<__half, true>(const KernelCall&, const Attention&);

}  // namespace flbench::attention::backward
