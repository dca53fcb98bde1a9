// SPDX-License-Identifier: Apache-2.0
// The scan for Hopper. One thread loads the WY chunks through a TMA pipeline, so the warpgroups
// need no block-wide barrier, and one's wgmmas run while the other does the rest.
#pragma once

#include "ops_optimized/common/gpu/tile/fragment/warpgroup_gemm.cuh"
#include "ops_optimized/linear_attention/gpu/scan.cuh"

namespace flbench::linear_attention {

__host__ __device__ constexpr int pipeline_stages(int fragments) {
  return fragments > 8 ? 4 : 6;
}

template <class T, Rule RULE, int FRAGMENTS, ScanMode MODE>
__global__ void __launch_bounds__(MAX_SCAN_WARPS* LOGICAL_WARP, 1)
    tma_scan_kernel(const Recurrence p, const ScanParams<TensorCoreMma<T>> params) {
#if FLBENCH_GPU_WGMMA
  using namespace gpu::hopper;
  constexpr int STAGES = pipeline_stages(FRAGMENTS);
  __shared__ Pipeline::Barriers barriers[STAGES];
  WarpScan<WarpgroupGemm<T>, FRAGMENTS, MODE> scan(p, RULE, params);
  Pipeline consumer(barriers, STAGES, blockDim.x, 1);
  Pipeline producer = consumer;
  const int chunks = warp_uniform(scan.chunks());
  const auto fetch = [&](int iteration) {
    char* stage = scan.stage(producer.stage());
    scan.fetch_rows(iteration, stage);
    gpu::async_copy::commit();
    if (threadIdx.x == 0 && iteration < chunks) {
      const int bytes = scan.end_byte() - scan.first_byte();
      bulk_load(stage + scan.first_byte(), scan.wy_of(iteration) + scan.first_byte(), bytes,
                producer.producer_acquire(bytes));
    }
    __syncwarp();
    producer.advance();
  };
#pragma unroll 1
  for (int iteration = 0; iteration < STAGES - 1; ++iteration) fetch(iteration);
  scan.start();
#pragma unroll 1
  for (int iteration = 0; iteration < chunks; ++iteration) {
    gpu::async_copy::wait<STAGES - 2>();
    consumer.consumer_wait();
    scan.process(iteration, scan.stage(consumer.stage()));
    consumer.thread_release_and_advance();
    fetch(iteration + STAGES - 1);  // into the stage before this one, which all have long left
  }
  scan.finish();
#endif
}

template <class T>
struct TmaScan {
  using Gemm = WarpgroupGemm<T>;

  static int stages(int fragments, int /*bytes*/) { return pipeline_stages(fragments); }

  template <Rule RULE, int FRAGMENTS, ScanMode MODE>
  static auto kernel() {
    return tma_scan_kernel<T, RULE, FRAGMENTS, MODE>;
  }
};

}  // namespace flbench::linear_attention
