// SPDX-License-Identifier: Apache-2.0
// Linear attention on a GPU: the choice among the kernels in gpu/. The baseline reads and writes
// the state in memory at every token. These keep it in registers. The chunkwise kernels take 16
// steps at a time as GEMMs on the tensor cores, which leaves memory bandwidth as their bound.
#include "ops_optimized/common/gpu/configurations.cuh"
#include "ops_optimized/linear_attention/gpu/kernels.cuh"
#include "ops_spec/linear_attention/packing_check.cuh"

namespace flbench::linear_attention {
namespace {

/// Runs the first kernel that does not decline.
template <KernelResult (*... KERNELS)(const KernelCall&, const Recurrence&)>
KernelResult first_of(const KernelCall& call) {
  const Recurrence p(call);
  if (p.all_tokens * p.repeats >= MAX_STEPS || p.heads >= 1 << 18)
    return declined("it has 2^30 steps or 2^18 heads");
  return closed(call, p, gpu::first_to_accept<KERNELS...>(call, p));
}

#if FLBENCH_GPU_PTX
template <Cores CORES>
KernelResult fused(const KernelCall& call, const Recurrence& p) {
  return fused_forward(call, p, CORES);
}

template <Cores CORES>
KernelResult unfused(const KernelCall& call, const Recurrence& p) {
  return (p.dtype == DType::F16 ? chunks_of_f16 : chunks_of_bf16)(call, p, CORES);
}

constexpr auto forward = first_of<fused<Cores::Newest>, unfused<Cores::Newest>, chunks_by_fma>;
constexpr auto backward = first_of<unfused<Cores::Newest>, chunks_by_fma>;

#define FLBENCH_NAME(op, suffix) #op suffix,
[[maybe_unused]] const bool ARE_ADDED =
    gpu::add_configurations(
        {FLBENCH_EACH_CHUNKED(FLBENCH_NAME, "")},
        {{"optimized@mma", first_of<fused<Cores::Mma>, unfused<Cores::Mma>>, HAS_PTX_SUPPORT}}) &&
    gpu::add_configurations({FLBENCH_EACH_CHUNKED(FLBENCH_NAME, "_backward")},
                            {{"optimized@mma", first_of<unfused<Cores::Mma>>, HAS_PTX_SUPPORT}}) &&
    gpu::add_configurations({"chunk_gated_delta_rule", "chunk_gated_delta_product"},
                            {{"optimized@packets", backward, HAS_PTX_SUPPORT}});
#else
constexpr auto forward = first_of<chunks_by_fma>;
constexpr auto backward = forward;
#endif

#define FLBENCH_ADD(op, kernel) FLBENCH_KERNEL(op, FLBENCH_GPU_PLATFORM, "optimized", kernel)
FLBENCH_LINEAR_ATTENTION(FLBENCH_ADD, forward, backward, first_of<recurrent>)

}  // namespace
}  // namespace flbench::linear_attention
