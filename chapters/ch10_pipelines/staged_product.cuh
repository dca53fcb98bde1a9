// SPDX-License-Identifier: Apache-2.0
// A matrix product on the operators' Hopper layer, cut down to its pipeline. One thread has TMA
// fill a ring of stages, and two warpgroups multiply what is in them. The sums take so many
// registers that a multiprocessor holds one block, so no other block can cover for one that waits.
#pragma once

#include "chapters/common/lesson/runtime.cuh"
#include "ops_optimized/common/gpu/hopper/wgmma.cuh"
#include "ops_optimized/common/gpu/launch.cuh"

namespace flbench::chapters::pipelines {

using namespace gpu::hopper;

constexpr int TILE_M = 128, TILE_N = 256, TILE_K = LINE_BYTES / 2;
constexpr int A_BYTES = TILE_M * LINE_BYTES, STAGE_BYTES = A_BYTES + TILE_N * LINE_BYTES;
constexpr int READERS = 2 * WARPGROUP, THREADS = READERS + LANES;

/// Each half is also timed alone, which says how fast a perfect pipeline would be.
enum class Part { Both, Loads, Products };

struct Result {
  __nv_bfloat16* values;
  int rows, columns;
};

__device__ inline void store(const float (&sums)[TILE_N / 2], Result out, int row, int column) {
  row += threadIdx.x / LANES * 16 + threadIdx.x % LANES / 4;
  column += threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < TILE_N / 2; i += 2) {
    const int y = row + i / 2 % 2 * 8, x = column + i / 4 * 8;
    if (y >= out.rows || x >= out.columns) continue;
    *reinterpret_cast<__nv_bfloat162*>(out.values + int64_t{y} * out.columns + x) =
        __floats2bfloat162_rn(sums[i], sums[i + 1]);
  }
}

template <int STAGES, Part PART>
__global__ void __launch_bounds__(THREADS)
    staged_product(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                   Result out, int steps) {
#if FLBENCH_GPU_WGMMA
  __shared__ Ring::Barriers barriers[STAGES];
  char* stages = reinterpret_cast<char*>(gpu::dynamic_memory());
  stages += -shared_address(stages) % BOX_ALIGNMENT;
  Ring ring(barriers, STAGES, READERS / LANES, 1);
  const int across = ceil_div(out.columns, TILE_N);
  const int row = blockIdx.x / across * TILE_M, column = blockIdx.x % across * TILE_N;

  if (threadIdx.x == READERS) {
    for (int step = 0; step < steps; ++step, ring.advance()) {
      const bool loads = PART != Part::Products || step < STAGES;
      Barrier& full = ring.claim(loads ? STAGE_BYTES : 0);  // waits until the stage is free
      if (!loads) continue;
      char* stage = stages + ring.stage() * STAGE_BYTES;
      load_box(stage, a, {step * TILE_K, row, 0}, full);
      load_box(stage + A_BYTES, b, {step * TILE_K, column, 0}, full);
    }
  }
  if (threadIdx.x >= READERS) return;

  float sums[TILE_N / 2] = {};
  for (int step = 0; step < steps; ++step) {
    ring.wait_until_full();
    __syncwarp();
    if constexpr (PART != Part::Loads) {
      const char* stage = stages + ring.stage() * STAGE_BYTES;
      multiply_line<__nv_bfloat16, true, true>(sums, stage + threadIdx.x / WARPGROUP * SQUARE_BYTES,
                                               stage + A_BYTES, true);
      commit_products();
      collect(sums);
    }
    ring.pass_on();
  }
  if constexpr (PART != Part::Loads) store(sums, out, row, column);
#endif
}

template <int STAGES>
class StagedProduct final : public Technique {
  KernelResult run(const KernelCall& call) override { return launch<Part::Both>(call); }

  Facts facts(const KernelCall& call) override {
    return {
        {"pipeline.num_stages", STAGES},
        {"pipeline.load_ms", stream_ms(stream_of(call), [&] { launch<Part::Loads>(call); })},
        {"pipeline.compute_ms", stream_ms(stream_of(call), [&] { launch<Part::Products>(call); })}};
  }

  template <Part PART>
  static KernelResult launch(const KernelCall& call) {
    if (!is_usable(call)) return declined("it needs TMA and wgmma, which Hopper has");
    const TensorView &a = call.inputs[0], &b = call.inputs[1];
    const int64_t m = a.sizes[0], n = b.sizes[0], k = a.sizes[1];
    if (k % 8 != 0 || n % 2 != 0) return declined("k must be a multiple of 8, and n of 2");
    const auto kernel = staged_product<STAGES, PART>;
    // Without sums, several blocks would fit. So every part asks for over half of shared memory.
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
