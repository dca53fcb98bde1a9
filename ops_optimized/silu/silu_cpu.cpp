// SPDX-License-Identifier: Apache-2.0
// SiLU on a CPU. The bound is arithmetic for 16-bit types and memory for f32. Against the baseline:
// vectors in place of scalars, an exponential sized to the output type, and prefetching.
#include "ops_optimized/common/cpu/elementwise.h"
#include "ops_optimized/silu/silu_math.h"

namespace flbench::silu {
namespace {

FLBENCH_CPU_KERNEL("silu", cpu::elementwise<Forward>);
FLBENCH_CPU_KERNEL("silu_backward", cpu::elementwise<Backward>);

}  // namespace
}  // namespace flbench::silu
