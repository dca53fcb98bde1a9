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

/// On Hopper the wgmma kernels read a large weight faster, but take longer to start.
KernelResult few_rows_if_small(const KernelCall& call, const Product& p) {
  const int64_t weights = p.n * p.k * (p.is_gated() ? 2 : 1);
  return weights <= (p.m <= FEWEST_ROWS ? SMALL_WEIGHT : SMALL_WEIGHT / 3)
             ? few_rows_gemm(call, p)
             : declined("the weight is too large");
}

KernelResult repacked(const KernelCall& call, const Product& p) {
  const std::optional<Product> aligned = with_aligned_operands(call, p);
  if (!aligned) return declined("needs Hopper, and an operand that TMA cannot read as it is");
  const KernelResult result = wgmma_gemm(call, *aligned);
  return result.code == KernelResult::Ran ? ran("repack_then_wgmma") : result;
}

KernelResult repacked_if_large(const KernelCall& call, const Product& p) {
  return p.k < 128 || p.n < 64 ? declined("too small to be worth repacking") : repacked(call, p);
}

constexpr Kernel first_that_fits =
    gpu::first_to_accept<few_rows_if_small, wgmma_gemm, few_rows_gemm, repacked_if_large, mma_gemm,
                         fma_gemm>;

template <int WIDTH, Multicast MULTICAST = Multicast::None>
KernelResult persistent(const KernelCall& call, const Product& p) {
  return wgmma_gemm_by_plan(call, p, {Schedule::Persistent, MAX_ROWS, WIDTH, false, MULTICAST});
}

template <bool IS_SWAPPED>
KernelResult stream_k(const KernelCall& call, const Product& p) {
  const Multicast multicast = IS_SWAPPED ? Multicast::Left : Multicast::None;
  return wgmma_gemm_by_plan(
      call, p, {Schedule::StreamK, MAX_ROWS, IS_SWAPPED ? 176 : MAX_WIDTH, IS_SWAPPED, multicast});
}

template <int ROWS, int SPLITS>
KernelResult split_k(const KernelCall& call, const Product& p) {
  const int width =
      std::min<int64_t>(gpu::ceil_div(p.m, 16) * 16, MAX_WIDTH / (p.is_gated() ? 2 : 1));
  return wgmma_gemm_by_plan(call, p,
                            {Schedule::SplitK, ROWS, width, true, Multicast::None,
                             std::max(SPLITS, p.is_gated() ? 2 : 1)});
}

[[maybe_unused]] const bool ARE_ADDED = gpu::add_configurations(
    {"mm", "addmm", "bmm", "linear", "linear_act", "linear_swiglu", "linear_act_training",
     "linear_swiglu_training", "grouped_mm", "scaled_mm"},
    {{"optimized@2x128x256", gemm<persistent<256, Multicast::Right>>, HAS_TMA_SUPPORT},
     {"optimized@128x256", gemm<persistent<256>>, HAS_TMA_SUPPORT},
     {"optimized@2x128x128", gemm<persistent<128, Multicast::Right>>, HAS_TMA_SUPPORT},
     {"optimized@128x128", gemm<persistent<128>>, HAS_TMA_SUPPORT},
     {"optimized@128x64", gemm<persistent<64>>, HAS_TMA_SUPPORT},
     {"optimized@stream_k", gemm<stream_k<false>>, HAS_TMA_SUPPORT},
     {"optimized@swapped_stream_k", gemm<stream_k<true>>, HAS_TMA_SUPPORT},
     {"optimized@few64", gemm<split_k<64, 1>>, HAS_TMA_SUPPORT},
     {"optimized@few64_split2", gemm<split_k<64, 2>>, HAS_TMA_SUPPORT},
     {"optimized@few64_split4", gemm<split_k<64, 4>>, HAS_TMA_SUPPORT},
     {"optimized@few128", gemm<split_k<128, 1>>, HAS_TMA_SUPPORT},
     {"optimized@few128_split4", gemm<split_k<128, 4>>, HAS_TMA_SUPPORT},
     {"optimized@few_rows", gemm<few_rows_gemm>, HAS_PTX_SUPPORT},
     {"optimized@repack", gemm<repacked>, HAS_TMA_SUPPORT},
     {"optimized@mma", gemm<mma_gemm>, HAS_PTX_SUPPORT}});

#else

constexpr Kernel first_that_fits = fma_gemm;

#endif

FLBENCH_KERNEL("mm", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("addmm", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("bmm", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("linear", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("linear_act", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("linear_swiglu", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("linear_act_training", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("linear_swiglu_training", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("grouped_mm", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);
FLBENCH_KERNEL("scaled_mm", FLBENCH_GPU_PLATFORM, "optimized", gemm<first_that_fits>);

}  // namespace
}  // namespace flbench::matmul
