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

/// Chunks of 64 lose on short sequences. In the forward they also lose to the fused kernel, which
/// moves fewer bytes, where its blocks take equally long and fill their waves.
KernelResult scalar_decay_if_faster(const KernelCall& call, const Recurrence& p) {
  constexpr int LEAST_BACKWARD_TOKENS = 24, LEAST_FORWARD_TOKENS = 192;
  constexpr double FULL_ENOUGH = 0.85;
  const int64_t tokens = p.all_tokens / p.packing.sequences;
  const int64_t blocks = p.packing.sequences * p.heads * gpu::ceil_div(p.value_width, 128);
  const int64_t places = gpu::ceil_div(blocks, call.device->processors) * call.device->processors;
  const bool fills_waves = !p.has(OFFSETS) && blocks >= FULL_ENOUGH * places;
  const bool is_faster = p.has(DOUT) ? tokens >= LEAST_BACKWARD_TOKENS
                                     : tokens >= LEAST_FORWARD_TOKENS && !fills_waves;
  return is_faster ? chunks_of_scalar_decay(call, p) : declined("chunks of 16 are faster");
}

constexpr auto forward =
    first_of<scalar_decay_if_faster, fused<Cores::Newest>, unfused<Cores::Newest>, chunks_by_fma>;
constexpr auto backward = first_of<scalar_decay_if_faster, unfused<Cores::Newest>, chunks_by_fma>;

#define FLBENCH_NAME(op, suffix) #op suffix,
[[maybe_unused]] const bool ARE_ADDED =
    gpu::add_configurations(
        {FLBENCH_EACH_CHUNKED(FLBENCH_NAME, "")},
        {{"optimized@mma", first_of<fused<Cores::Mma>, unfused<Cores::Mma>>, HAS_PTX_SUPPORT}}) &&
    gpu::add_configurations({FLBENCH_EACH_CHUNKED(FLBENCH_NAME, "_backward")},
                            {{"optimized@mma", first_of<unfused<Cores::Mma>>, HAS_PTX_SUPPORT}}) &&
    gpu::add_configurations({"chunk_gated_delta_rule", "chunk_gated_delta_product"},
                            {{"optimized@packets", first_of<unfused<Cores::Newest>, chunks_by_fma>,
                              HAS_PTX_SUPPORT}}) &&
    gpu::add_configurations(
        {"chunk_gated_delta_rule", "chunk_gated_delta_rule_backward"},
        {{"optimized@chunk16", first_of<fused<Cores::Newest>, unfused<Cores::Newest>>,
          HAS_PTX_SUPPORT},
         {"optimized@chunk64", first_of<chunks_of_scalar_decay>, HAS_PTX_SUPPORT}});
#else
constexpr auto forward = first_of<chunks_by_fma>;
constexpr auto backward = forward;
#endif

#define FLBENCH_ADD(op, kernel) FLBENCH_KERNEL(op, FLBENCH_GPU_PLATFORM, "optimized", kernel)
FLBENCH_LINEAR_ATTENTION(FLBENCH_ADD, forward, backward, first_of<recurrent>)

}  // namespace
}  // namespace flbench::linear_attention
