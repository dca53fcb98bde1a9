// SPDX-License-Identifier: Apache-2.0
// FlashAttention on a GPU: the choice among the kernels in gpu/. The baseline writes every score to
// memory. These keep a tile's scores in registers, and skip the tiles that a causal mask or a
// sliding window hides.
#include "ops_optimized/attention/gpu/kernels.cuh"
#include "ops_optimized/common/gpu/configurations.cuh"
#include "ops_spec/attention/index_checks.cuh"

namespace flbench::attention {
namespace {

/// Runs the first kernel that does not decline.
template <class Problem, KernelResult (*... KERNELS)(const KernelCall&, const Problem&)>
KernelResult first_of(const KernelCall& call) {
  const Problem p(call);
  if (const char* reason = index_overflow_reason(p)) return declined(reason);
  return checked(call, p, gpu::first_to_accept<KERNELS...>(call, p));
}

#if FLBENCH_GPU_PTX

constexpr auto forward = first_of<Attention, wgmma_forward, mma_forward, fma_forward>;
constexpr auto backward = first_of<Attention, wgmma_backward, mma_backward, fma_backward>;
constexpr auto decode = first_of<Paged, mma_decode, fma_decode>;

[[maybe_unused]] const bool ARE_ADDED =
    gpu::add_configurations(
        {"scaled_dot_product_attention", "varlen_attention"},
        {{"optimized@mma", first_of<Attention, mma_forward>, HAS_PTX_SUPPORT}}) &&
    gpu::add_configurations(
        {"scaled_dot_product_attention_backward", "varlen_attention_backward"},
        {{"optimized@mma", first_of<Attention, mma_backward>, HAS_PTX_SUPPORT}});

#else

constexpr auto forward = first_of<Attention, fma_forward>;
constexpr auto backward = first_of<Attention, fma_backward>;
constexpr auto decode = first_of<Paged, fma_decode>;

#endif

FLBENCH_KERNEL("scaled_dot_product_attention", FLBENCH_GPU_PLATFORM, "optimized", forward);
FLBENCH_KERNEL("scaled_dot_product_attention_backward", FLBENCH_GPU_PLATFORM, "optimized",
               backward);
FLBENCH_KERNEL("varlen_attention", FLBENCH_GPU_PLATFORM, "optimized", forward);
FLBENCH_KERNEL("varlen_attention_backward", FLBENCH_GPU_PLATFORM, "optimized", backward);
FLBENCH_KERNEL("paged_decode_attention", FLBENCH_GPU_PLATFORM, "optimized", decode);

}  // namespace
}  // namespace flbench::attention
