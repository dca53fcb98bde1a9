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
  return gpu::first_to_accept<KERNELS...>(call, p);
}

/// A kernel that does not check its offsets or pages itself.
template <auto KERNEL, class Problem>
KernelResult then_check(const KernelCall& call, const Problem& p) {
  return checked(call, p, KERNEL(call, p));
}

#if FLBENCH_GPU_PTX

constexpr auto forward = first_of<Attention, split_kv_forward, then_check<wgmma_forward>,
                                  then_check<mma_forward>, then_check<fma_forward>>;
constexpr auto backward = first_of<Attention, then_check<wgmma_backward>, then_check<mma_backward>,
                                   then_check<fma_backward>>;
constexpr auto decode =
    first_of<Paged, split_kv_decode, then_check<mma_decode>, then_check<fma_decode>>;

[[maybe_unused]] const bool ARE_ADDED =
    gpu::add_configurations(
        {"scaled_dot_product_attention", "varlen_attention",
         "scaled_dot_product_attention:extended", "varlen_attention:extended"},
        {{"optimized@mma", first_of<Attention, then_check<mma_forward>>, HAS_PTX_SUPPORT}}) &&
    gpu::add_configurations(
        {"scaled_dot_product_attention_backward", "varlen_attention_backward",
         "scaled_dot_product_attention_backward:extended", "varlen_attention_backward:extended"},
        {{"optimized@mma", first_of<Attention, then_check<mma_backward>>, HAS_PTX_SUPPORT}});

#else

constexpr auto forward = first_of<Attention, then_check<fma_forward>>;
constexpr auto backward = first_of<Attention, then_check<fma_backward>>;
constexpr auto decode = first_of<Paged, then_check<fma_decode>>;

#endif

FLBENCH_KERNEL("scaled_dot_product_attention", FLBENCH_GPU_PLATFORM, "optimized", forward);
FLBENCH_KERNEL("scaled_dot_product_attention_backward", FLBENCH_GPU_PLATFORM, "optimized",
               backward);
FLBENCH_KERNEL("varlen_attention", FLBENCH_GPU_PLATFORM, "optimized", forward);
FLBENCH_KERNEL("varlen_attention_backward", FLBENCH_GPU_PLATFORM, "optimized", backward);
FLBENCH_KERNEL("paged_decode_attention", FLBENCH_GPU_PLATFORM, "optimized", decode);
FLBENCH_KERNEL("scaled_dot_product_attention:extended", FLBENCH_GPU_PLATFORM, "optimized", forward);
FLBENCH_KERNEL("scaled_dot_product_attention_backward:extended", FLBENCH_GPU_PLATFORM, "optimized",
               backward);
FLBENCH_KERNEL("varlen_attention:extended", FLBENCH_GPU_PLATFORM, "optimized", forward);
FLBENCH_KERNEL("varlen_attention_backward:extended", FLBENCH_GPU_PLATFORM, "optimized", backward);
FLBENCH_KERNEL("paged_decode_attention:extended", FLBENCH_GPU_PLATFORM, "optimized", decode);

}  // namespace
}  // namespace flbench::attention
