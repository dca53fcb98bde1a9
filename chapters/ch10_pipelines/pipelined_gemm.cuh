// SPDX-License-Identifier: Apache-2.0
// A warp-specialized Hopper GEMM, cut down to its pipeline. A producer thread fills a ring of
// shared-memory stages by TMA, and two consumer warpgroups run wgmma on them. The accumulators take
// so many registers that an SM holds one block, so no other block can hide a stall.
#pragma once

#include "chapters/common/cpp/runtime.cuh"
#include "ops_optimized/common/gpu/hopper/wgmma.cuh"
#include "ops_optimized/common/gpu/launch.cuh"

namespace flbench::chapters::pipelines {

using namespace gpu::hopper;

constexpr int TILE_M = 128, TILE_N = 256, TILE_K = SWIZZLE_BYTES / 2;
constexpr int A_BYTES = TILE_M * SWIZZLE_BYTES, STAGE_BYTES = A_BYTES + TILE_N * SWIZZLE_BYTES;
constexpr int CONSUMER_THREADS = 2 * WARPGROUP, THREADS = CONSUMER_THREADS + LANES;

/// Each half is also timed alone, which says how fast a perfect pipeline would be.
enum class Part { Both, Loads, Mma };

struct Result {
  __nv_bfloat16* values;
  int rows, columns;
};

__device__ inline void epilogue(const float (&acc)[TILE_N / 2], Result out, int row, int column) {
  row += threadIdx.x / LANES * 16 + threadIdx.x % LANES / 4;
  column += threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < TILE_N / 2; i += 2) {
    const int y = row + i / 2 % 2 * 8, x = column + i / 4 * 8;
    if (y >= out.rows || x >= out.columns) continue;
    *reinterpret_cast<__nv_bfloat162*>(out.values + int64_t{y} * out.columns + x) =
        __floats2bfloat162_rn(acc[i], acc[i + 1]);
  }
}

template <int STAGES, Part PART>
__global__ void __launch_bounds__(THREADS)
    pipelined_gemm(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                   Result out, int steps) {
#if FLBENCH_GPU_WGMMA
  __shared__ Pipeline::Barriers barriers[STAGES];
  char* stages = reinterpret_cast<char*>(gpu::dynamic_memory());
  stages += -shared_address(stages) % BOX_ALIGNMENT;
  Pipeline pipeline(barriers, STAGES, CONSUMER_THREADS / LANES, 1);
  const int across = ceil_div(out.columns, TILE_N);
  const int row = blockIdx.x / across * TILE_M, column = blockIdx.x % across * TILE_N;

  if (threadIdx.x == CONSUMER_THREADS) {
    for (int step = 0; step < steps; ++step, pipeline.advance()) {
      const bool loads = PART != Part::Mma || step < STAGES;
      Mbarrier& full =
          pipeline.producer_acquire(loads ? STAGE_BYTES : 0);  // waits until the stage is free
      if (!loads) continue;
      char* stage = stages + pipeline.stage() * STAGE_BYTES;
      tma_load(stage, a, {step * TILE_K, row, 0}, full);
      tma_load(stage + A_BYTES, b, {step * TILE_K, column, 0}, full);
    }
  }
  if (threadIdx.x >= CONSUMER_THREADS) return;

  float acc[TILE_N / 2] = {};
  for (int step = 0; step < steps; ++step) {
    pipeline.consumer_wait();
    __syncwarp();
    if constexpr (PART != Part::Loads) {
      const char* stage = stages + pipeline.stage() * STAGE_BYTES;
      wgmma_k_tile<__nv_bfloat16, true, true>(acc, stage + threadIdx.x / WARPGROUP * BOX64_BYTES,
                                              stage + A_BYTES, true);
      wgmma_commit();
      wgmma_wait(acc);
    }
    pipeline.release_and_advance();
  }
  if constexpr (PART != Part::Loads) epilogue(acc, out, row, column);
#endif
}

template <int STAGES>
class PipelinedGemm final : public Technique {
  KernelResult run(const KernelCall& call) override { return launch<Part::Both>(call); }

  Facts facts(const KernelCall& call) override {
    return {{"pipeline.num_stages", STAGES},
            {"pipeline.load_ms", stream_ms(stream_of(call), [&] { launch<Part::Loads>(call); })},
            {"pipeline.compute_ms", stream_ms(stream_of(call), [&] { launch<Part::Mma>(call); })}};
  }

  template <Part PART>
  static KernelResult launch(const KernelCall& call) {
    if (!is_usable(call)) return declined("it needs TMA and wgmma, which Hopper has");
    const TensorView &a = call.inputs[0], &b = call.inputs[1];
    const int64_t m = a.sizes[0], n = b.sizes[0], k = a.sizes[1];
    if (k % 8 != 0 || n % 2 != 0) return declined("k must be a multiple of 8, and n of 2");
    const auto kernel = pipelined_gemm<STAGES, PART>;
    // Without accumulators, several blocks would fit. So each part takes over half of shared
    // memory.
    const gpu::BlockShape shape{THREADS, std::max(STAGES, 3) * STAGE_BYTES + BOX_ALIGNMENT};
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               shape.shared_bytes));
    return gpu::launch_shaped(
        call, STAGES == 1 ? "load_then_compute" : "ring_of_stages", kernel,
        ceil_div(m, TILE_M) * ceil_div(n, TILE_N), shape,
        tensor_map({a.data, 2, k, m, 1, k, 0}, TILE_M),
        tensor_map({b.data, 2, k, n, 1, k, 0}, TILE_N),
        Result{call.outputs[0].as<__nv_bfloat16>(), static_cast<int>(m), static_cast<int>(n)},
        static_cast<int>(ceil_div(k, TILE_K)));
  }
};

}  // namespace flbench::chapters::pipelines
