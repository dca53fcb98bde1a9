// SPDX-License-Identifier: Apache-2.0
// SwiGLU on a CPU. The bound is memory, which the activation never reaches. Against the baseline:
// vectors in place of scalars, an exponential sized to the output type, and prefetching.
#include "ops_optimized/common/cpu/elementwise.h"
#include "ops_optimized/swiglu/swiglu_math.h"

namespace flbench::silu {
namespace {

FLBENCH_CPU_KERNEL("swiglu", cpu::elementwise<GatedForward>);
FLBENCH_CPU_KERNEL("swiglu_backward", cpu::elementwise<GatedBackward>);

}  // namespace
}  // namespace flbench::silu
