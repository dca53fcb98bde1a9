// SPDX-License-Identifier: Apache-2.0
// GEMM on a GPU: the heuristics that choose among the kernels in gpu/. The baseline reads a row and
// a column from memory for every result. These kernels reuse operand tiles from shared memory, and
// all but the SIMT one run on the tensor cores.
#include <algorithm>
#include <cstdio>

#include "ops_optimized/common/gpu/configurations.cuh"
#include "ops_optimized/matmul/gpu/kernels.cuh"

namespace flbench::matmul {
namespace {

using Kernel = KernelResult (*)(const KernelCall&, const Product&);

/// Ends the process's use of the GPU, as PyTorch's assertion does.
__global__ void check_ends(const int32_t* ends, int64_t groups, int64_t rows) {
  for (int64_t g = threadIdx.x; g < groups; g += blockDim.x) {
    if (ends[g] >= (g == 0 ? 0 : ends[g - 1]) && ends[g] <= rows) continue;
    printf(
        "flbench: grouped_mm: offset %d is out of order or range; give a rising list from 0 to "
        "%lld\n",
        ends[g], static_cast<long long>(rows));
    __trap();
  }
}

template <Kernel KERNEL>
KernelResult gemm(const KernelCall& call) {
  const Product p(call);
  if (const char* reason = index_overflow_reason(p)) return declined(reason);
  const KernelResult result = KERNEL(call, p);
  if (result.code != KernelResult::Ran || p.ends == nullptr) return result;
  return gpu::launch(call, result.text, check_ends, 1, 256, p.ends, p.groups, p.m);
}

#if FLBENCH_GPU_PTX

/// Each block reads all of a, so tiles are wide if that leaves enough blocks. Split-K costs a
/// second kernel, so it is used only when the blocks are too few to saturate memory bandwidth.
KernelResult skinny(const KernelCall& call, const Product& p) {
  constexpr int64_t K_WORTH_A_SPLIT = 512;
  const int sms = call.device->processors;
  const auto blocks = [&](int columns) {
    return gpu::ceil_div(p.n, columns) * (p.is_gated() ? 2 : 1);
  };
  if (4 * blocks(128) >= 3 * sms) return wgmma_skinny_gemm(call, p, 128, 1);
  if (9 * blocks(64) >= 4 * sms && (p.m <= 32 || p.k <= 4096))
    return wgmma_skinny_gemm(call, p, 64, 1);
  const int64_t splits = std::min(2 * sms / blocks(64), p.k / K_WORTH_A_SPLIT);
  return wgmma_skinny_gemm(call, p, 64, std::max<int64_t>(1, splits));
}

/// Picks the tile width that finishes soonest. A narrow tile is less efficient than a wide one, but
/// it loses less to wave quantization.
KernelResult persistent(const KernelCall& call, const Product& p) {
  const auto cost = [&](int columns) {
    return gpu::ceil_div(TileScheduler(p, 128, columns).count(p), call.device->processors) *
           (columns + 32);
  };
  int columns = cost(256) <= cost(128) ? 256 : 128;
  if (!p.is_gated() && cost(64) < cost(columns)) columns = 64;
  // Multicasting b pays where L2 is busiest: with wide tiles, or rows that straddle cache lines.
  const bool is_busy =
      columns == 256 || (columns == 128 && (p.b.line_stride * p.b.k_stride) % 64 != 0);
  const bool multicasts =
      is_busy && p.ends == nullptr && (gpu::ceil_div(p.m, 128) % 2 == 0 || p.m > 4096);
  return wgmma_gemm(call, p, columns, multicasts ? 2 : 1);
}

KernelResult repacked(const KernelCall& call, const Product& p) {
  const std::optional<Product> aligned = with_aligned_operands(call, p);
  if (!aligned) return declined("needs Hopper, and an unaligned 8-bit or 16-bit operand");
  const KernelResult result = gpu::first_to_accept<skinny, persistent>(call, *aligned);
  return result.code == KernelResult::Ran ? ran("repack_then_wgmma") : result;
}

KernelResult repacked_if_large(const KernelCall& call, const Product& p) {
  return p.k < 128 || p.n < 64 ? declined("too small to be worth repacking") : repacked(call, p);
}

constexpr Kernel first_that_fits =
    gpu::first_to_accept<skinny, persistent, repacked_if_large, mma_gemm, fma_gemm>;

template <int COLUMNS, int BLOCKS>
KernelResult with_tile_shape(const KernelCall& call, const Product& p) {
  return wgmma_gemm(call, p, COLUMNS, BLOCKS);
}

template <int COLUMNS, int SPLITS>
KernelResult with_split_k(const KernelCall& call, const Product& p) {
  return wgmma_skinny_gemm(call, p, COLUMNS, SPLITS);
}

[[maybe_unused]] const bool ARE_ADDED =
    gpu::add_configurations(
        {"mm", "addmm", "bmm", "linear", "linear_act", "linear_swiglu", "grouped_mm", "scaled_mm"},
        {{"optimized@2x128x256", gemm<with_tile_shape<256, 2>>, HAS_TMA_SUPPORT},
         {"optimized@128x256", gemm<with_tile_shape<256, 1>>, HAS_TMA_SUPPORT},
         {"optimized@2x128x128", gemm<with_tile_shape<128, 2>>, HAS_TMA_SUPPORT},
         {"optimized@128x128", gemm<with_tile_shape<128, 1>>, HAS_TMA_SUPPORT},
         {"optimized@128x64", gemm<with_tile_shape<64, 1>>, HAS_TMA_SUPPORT},
         {"optimized@repack", gemm<repacked>, HAS_TMA_SUPPORT},
         {"optimized@mma", gemm<mma_gemm>, HAS_PTX_SUPPORT}}) &&
    gpu::add_configurations(
        {"mm", "addmm", "linear", "linear_act", "linear_swiglu"},
        {{"optimized@few64", gemm<with_split_k<64, 1>>, HAS_TMA_SUPPORT},
         {"optimized@few64_split2", gemm<with_split_k<64, 2>>, HAS_TMA_SUPPORT},
         {"optimized@few64_split4", gemm<with_split_k<64, 4>>, HAS_TMA_SUPPORT},
         {"optimized@few128", gemm<with_split_k<128, 1>>, HAS_TMA_SUPPORT},
         {"optimized@few128_split4", gemm<with_split_k<128, 4>>, HAS_TMA_SUPPORT}});

#else

constexpr Kernel first_that_fits = fma_gemm;

#endif

FLBENCH_KERNEL("mm", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("addmm", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("bmm", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("linear", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("linear_act", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("linear_swiglu", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("grouped_mm", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("scaled_mm", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);

}  // namespace
}  // namespace flbench::matmul
