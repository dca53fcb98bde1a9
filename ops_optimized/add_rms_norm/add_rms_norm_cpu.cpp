// SPDX-License-Identifier: Apache-2.0
// add_rms_norm on a CPU. The bound is memory. It is rms_norm with the residual added in registers,
// which saves reading the sum back.
#include "ops_optimized/common/cpu/rows.h"
#include "ops_optimized/rms_norm/rms_norm_math.h"

namespace flbench::rms_norm {
namespace {

FLBENCH_CPU_KERNEL("add_rms_norm", cpu::rows<AddForward>);
FLBENCH_CPU_KERNEL("add_rms_norm_backward", cpu::rows<AddBackward>);

}  // namespace
}  // namespace flbench::rms_norm
