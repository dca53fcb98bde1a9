// SPDX-License-Identifier: Apache-2.0
// Matrix products on a GPU: the choice among the kernels in gpu/. The baseline reads a row and a
// column from memory for every result. Each of these reads a tile's once, and all but the fp32 one
// multiply them on the tensor cores.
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
KernelResult product(const KernelCall& call) {
  const Product p(call);
  if (const char* reason = unless_countable(p)) return declined(reason);
  const KernelResult result = KERNEL(call, p);
  if (result.code != KernelResult::Ran || p.ends == nullptr) return result;
  return gpu::launch(call, result.text, check_ends, 1, 256, p.ends, p.groups, p.m);
}

#if FLBENCH_GPU_PTX

/// Each block reads all of a, so blocks are wide if that leaves enough of them. Dividing K costs a
/// second kernel, so it is for when they are too few to draw the memory's bandwidth.
KernelResult few_rows(const KernelCall& call, const Product& p) {
  constexpr int64_t K_WORTH_A_SPLIT = 512;
  const int processors = call.device->processors;
  const auto blocks = [&](int columns) {
    return gpu::ceil_div(p.n, columns) * (p.is_gated() ? 2 : 1);
  };
  if (4 * blocks(128) >= 3 * processors) return wgmma_few_rows(call, p, 128, 1);
  if (9 * blocks(64) >= 4 * processors && (p.m <= 32 || p.k <= 4096))
    return wgmma_few_rows(call, p, 64, 1);
  const int64_t splits = std::min(2 * processors / blocks(64), p.k / K_WORTH_A_SPLIT);
  return wgmma_few_rows(call, p, 64, std::max<int64_t>(1, splits));
}

/// The width that ends soonest. A narrow tile takes more than its share of a wide one's time, and
/// leaves less of the card idle in the last round.
KernelResult tiles(const KernelCall& call, const Product& p) {
  const auto cost = [&](int columns) {
    return gpu::ceil_div(TileWalk(p, 128, columns).count(p), call.device->processors) *
           (columns + 32);
  };
  int columns = cost(256) <= cost(128) ? 256 : 128;
  if (!p.is_gated() && cost(64) < cost(columns)) columns = 64;
  // Sharing b pays where L2 is busiest: with wide tiles, or lines that straddle its own.
  const bool is_busy =
      columns == 256 || (columns == 128 && (p.b.line_stride * p.b.k_stride) % 64 != 0);
  const bool pairs_up =
      is_busy && p.ends == nullptr && (gpu::ceil_div(p.m, 128) % 2 == 0 || p.m > 4096);
  return wgmma_tiles(call, p, columns, pairs_up ? 2 : 1);
}

KernelResult repacked(const KernelCall& call, const Product& p) {
  const std::optional<Product> aligned = with_aligned_factors(call, p);
  if (!aligned) return declined("needs Hopper, and an unaligned 8-bit or 16-bit factor");
  const KernelResult result = gpu::first_to_accept<few_rows, tiles>(call, *aligned);
  return result.code == KernelResult::Ran ? ran("repack_then_wgmma") : result;
}

KernelResult repacked_if_large(const KernelCall& call, const Product& p) {
  return p.k < 128 || p.n < 64 ? declined("too small to copy") : repacked(call, p);
}

constexpr Kernel first_that_fits =
    gpu::first_to_accept<few_rows, tiles, repacked_if_large, mma_tiles, fma_tiles>;

template <int COLUMNS, int BLOCKS>
KernelResult with_tiles(const KernelCall& call, const Product& p) {
  return wgmma_tiles(call, p, COLUMNS, BLOCKS);
}

template <int COLUMNS, int SPLITS>
KernelResult with_few_rows(const KernelCall& call, const Product& p) {
  return wgmma_few_rows(call, p, COLUMNS, SPLITS);
}

[[maybe_unused]] const bool ARE_ADDED =
    gpu::add_configurations(
        {"mm", "addmm", "bmm", "linear", "linear_act", "linear_swiglu", "grouped_mm", "scaled_mm"},
        {{"optimized@2x128x256", product<with_tiles<256, 2>>, HAS_TMA_SUPPORT},
         {"optimized@128x256", product<with_tiles<256, 1>>, HAS_TMA_SUPPORT},
         {"optimized@2x128x128", product<with_tiles<128, 2>>, HAS_TMA_SUPPORT},
         {"optimized@128x128", product<with_tiles<128, 1>>, HAS_TMA_SUPPORT},
         {"optimized@128x64", product<with_tiles<64, 1>>, HAS_TMA_SUPPORT},
         {"optimized@repack", product<repacked>, HAS_TMA_SUPPORT},
         {"optimized@mma", product<mma_tiles>, HAS_PTX_SUPPORT}}) &&
    gpu::add_configurations(
        {"mm", "addmm", "linear", "linear_act", "linear_swiglu"},
        {{"optimized@few64", product<with_few_rows<64, 1>>, HAS_TMA_SUPPORT},
         {"optimized@few64_split2", product<with_few_rows<64, 2>>, HAS_TMA_SUPPORT},
         {"optimized@few64_split4", product<with_few_rows<64, 4>>, HAS_TMA_SUPPORT},
         {"optimized@few128", product<with_few_rows<128, 1>>, HAS_TMA_SUPPORT},
         {"optimized@few128_split4", product<with_few_rows<128, 4>>, HAS_TMA_SUPPORT}});

#else

constexpr Kernel first_that_fits = fma_tiles;

#endif

FLBENCH_KERNEL("mm", FLBENCH_GPU_PLATFORM, "optimized", product<first_that_fits>);
FLBENCH_KERNEL("addmm", FLBENCH_GPU_PLATFORM, "optimized", product<first_that_fits>);
FLBENCH_KERNEL("bmm", FLBENCH_GPU_PLATFORM, "optimized", product<first_that_fits>);
FLBENCH_KERNEL("linear", FLBENCH_GPU_PLATFORM, "optimized", product<first_that_fits>);
FLBENCH_KERNEL("linear_act", FLBENCH_GPU_PLATFORM, "optimized", product<first_that_fits>);
FLBENCH_KERNEL("linear_swiglu", FLBENCH_GPU_PLATFORM, "optimized", product<first_that_fits>);
FLBENCH_KERNEL("grouped_mm", FLBENCH_GPU_PLATFORM, "optimized", product<first_that_fits>);
FLBENCH_KERNEL("scaled_mm", FLBENCH_GPU_PLATFORM, "optimized", product<first_that_fits>);

}  // namespace
}  // namespace flbench::matmul
