// SPDX-License-Identifier: Apache-2.0
// The block-scaled GEMM's scales, laid out for TMA. Any load that takes the L1 path in the main
// loop competes with wgmma for shared memory, so other layouts are packed by a kernel beforehand.
#pragma once

#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_spec/quantized/ends_check.cuh"

namespace flbench::quantized {

/// Lines of scales that each start on a vector of 16 bytes.
struct ScaleLines {
  static constexpr int VECTOR = gpu::PACK_SIZE<float>;

  /// The caller's own memory if it is `in_lines` and aligned, and otherwise a workspace.
  static ScaleLines of(const KernelCall& call, const float* data, bool in_lines, int64_t pitch,
                       int64_t lines, int64_t length) {
    if (in_lines && gpu::misalignment(data) == 0 && pitch % VECTOR == 0) return {data, pitch, {}};
    pitch = gpu::ceil_div(length, VECTOR) * VECTOR;
    auto* packed = static_cast<float*>(call.workspace(lines * pitch * sizeof(float)));
    return {packed, pitch, packed};
  }

  const float* data;
  int64_t pitch;
  float* to_pack;  ///< The workspace, or null.
};

struct GemmScales {
  /// A thread packs a sector's worth of one row's scales.
  static constexpr int PER_THREAD = 8;

  GemmScales(const KernelCall& call, const BlockwiseGemm& p)
      : of_a(ScaleLines::of(call, p.a_scales, p.scale_row_stride == 1, p.scale_block_stride,
                            blocks_in(p.k), p.m)),
        of_weight(ScaleLines::of(call, p.weight_scales, true, blocks_in(p.k),
                                 p.groups * blocks_in(p.n), blocks_in(p.k))),
        a_threads(of_a.to_pack == nullptr ? 0 : p.m * gpu::ceil_div(blocks_in(p.k), PER_THREAD)),
        threads(a_threads +
                (of_weight.to_pack == nullptr ? 0 : p.groups * blocks_in(p.n) * blocks_in(p.k))) {}

  ScaleLines of_a;             ///< A line for each block of K.
  ScaleLines of_weight;        ///< A line for each block of N in each group.
  int64_t a_threads, threads;  ///< Of prepare_kernel, for packing.
};

/// The GEMM starts beside it. That waits for packed scales, but not for the check of the ends,
/// since it stays in range whatever they hold.
static __global__ void prepare_kernel(const BlockwiseGemm p, const GemmScales scales) {
  gpu::launch_dependents();
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const int64_t steps = blocks_in(p.k);
  if (thread < scales.a_threads) {
    const int64_t row = thread % p.m, first = thread / p.m * GemmScales::PER_THREAD;
    float values[GemmScales::PER_THREAD];
#pragma unroll
    for (int i = 0; i < GemmScales::PER_THREAD; ++i)
      values[i] = p.a_scale(row, min(first + i, steps - 1));
#pragma unroll
    for (int i = 0; i < GemmScales::PER_THREAD; ++i) {
      if (first + i < steps) scales.of_a.to_pack[(first + i) * scales.of_a.pitch + row] = values[i];
    }
  } else if (thread < scales.threads) {
    const int64_t i = thread - scales.a_threads;
    scales.of_weight.to_pack[i / steps * scales.of_weight.pitch + i % steps] = p.weight_scales[i];
  }
  if (p.ends == nullptr || blockIdx.x > 0) return;
  for (int group = threadIdx.x; group < p.groups; group += blockDim.x) check_end(p, group);
}

}  // namespace flbench::quantized
