// SPDX-License-Identifier: Apache-2.0
// The scan for any card: a multistage cp.async pipeline of WY chunks, with a barrier for each
// chunk.
#pragma once

#include "ops_optimized/common/gpu/tile/fragment/warp_gemm.cuh"
#include "ops_optimized/linear_attention/gpu/scan.cuh"

namespace flbench::linear_attention {

/// It has 2 or 4 stages. An Mma that does not round gains little from a compile-time rule, so one
/// build takes them all.
template <class Mma, Rule RULE, int FRAGMENTS, ScanMode MODE>
__global__ void __launch_bounds__(MAX_SCAN_WARPS* LOGICAL_WARP, 1)
    multistage_scan_kernel(const Recurrence p, const ScanParams<Mma> params) {
  const int stages = params.stages;
  WarpScan<WarpGemm<Mma>, FRAGMENTS, MODE> scan(p, Mma::ROUNDS ? RULE : p.rule, params);
  const auto fetch = [&](int iteration) {
    if (iteration < scan.chunks()) {
      const char* source = scan.wy_of(iteration);
      char* target = scan.stage(iteration & (stages - 1));
#pragma unroll 1
      for (int at = scan.first_byte() + 16 * threadIdx.x; at < scan.end_byte();
           at += 16 * blockDim.x)
        gpu::async_copy::start(reinterpret_cast<uint4*>(target + at), source + at);
      scan.fetch_rows(iteration, target);
    }
    gpu::async_copy::commit();
  };
#pragma unroll 1
  for (int iteration = 0; iteration < stages - 1; ++iteration) fetch(iteration);
  scan.start();
#pragma unroll 1
  for (int iteration = 0; iteration < scan.chunks(); ++iteration) {
    stages == 2 ? gpu::async_copy::wait<0>() : gpu::async_copy::wait<2>();
    __syncthreads();
    fetch(iteration + stages - 1);
    scan.process(iteration, scan.stage(iteration & (stages - 1)));
  }
  scan.finish();
}

template <class Mma>
struct MultistageScan {
  using Gemm = WarpGemm<Mma>;

  static int stages(int /*fragments*/, int bytes) {
    return 4 * bytes <= gpu::shared_bytes_limit() ? 4 : 2;
  }

  template <Rule RULE, int FRAGMENTS, ScanMode MODE>
  static auto kernel() {
    return multistage_scan_kernel<Mma, (Mma::ROUNDS ? RULE : Rule::Delta), FRAGMENTS, MODE>;
  }
};

}  // namespace flbench::linear_attention
