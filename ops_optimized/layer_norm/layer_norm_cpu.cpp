// SPDX-License-Identifier: Apache-2.0
// layer_norm on a CPU. The bound is memory. Against the baseline: vectors in place of scalars, the
// next row fetched while this one is written, and the weight's gradient summed in the same pass.
#include "ops_optimized/common/cpu/rows.h"
#include "ops_optimized/layer_norm/layer_norm_math.h"

namespace flbench::layer_norm {
namespace {

FLBENCH_CPU_KERNEL("layer_norm", cpu::rows<Forward>);
FLBENCH_CPU_KERNEL("layer_norm_backward", cpu::rows<Backward>);

}  // namespace
}  // namespace flbench::layer_norm
