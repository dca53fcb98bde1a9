// SPDX-License-Identifier: Apache-2.0
// rms_norm on a CPU. The bound is memory. Against the baseline: vectors in place of scalars, the
// next row fetched while this one is written, and the weight's gradient summed in the same pass.
#include "ops_optimized/common/cpu/rows.h"
#include "ops_optimized/rms_norm/rms_norm_math.h"

namespace flbench::rms_norm {
namespace {

FLBENCH_CPU_KERNEL("rms_norm", cpu::rows<Forward>);
FLBENCH_CPU_KERNEL("rms_norm_backward", cpu::rows<Backward>);

}  // namespace
}  // namespace flbench::rms_norm
