// SPDX-License-Identifier: Apache-2.0
// Cross entropy on a CPU. The forward is bound by its exponentials and the backward by memory.
// Against the baseline: vectors in place of scalars, a short polynomial for exp, and the next row
// fetched meanwhile. Against PyTorch: the log-probabilities are never written.
// linear_cross_entropy's own kernels are built here too.
#include "ops_optimized/common/cpu/rows.h"
#include "ops_optimized/cross_entropy/cross_entropy_math.h"
#include "ops_optimized/cross_entropy/scale_math.h"

namespace flbench::cross_entropy {
namespace {

KernelResult forward(const KernelCall& call) {
  return cpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const auto losses = std::make_unique_for_overwrite<float[]>(call.inputs[0].sizes[0]);
    const KernelResult result = cpu::rows_of<T>(call, Forward<cpu::Math<T>>(call, losses.get()));
    reduce_on_host<T>(call, losses.get());
    return result;
  });
}

FLBENCH_CPU_KERNEL("cross_entropy", forward);
FLBENCH_CPU_KERNEL("cross_entropy_backward", cpu::rows<Backward>);
FLBENCH_CPU_KERNEL("linear_cross_entropy_backward:rows", cpu::rows<LossAndGradient>);
FLBENCH_CPU_KERNEL("scale", cpu::rows<linear_cross_entropy::Scale>);

}  // namespace
}  // namespace flbench::cross_entropy
