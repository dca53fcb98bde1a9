// SPDX-License-Identifier: Apache-2.0
// log_softmax on a CPU. The bound is memory. Against the baseline: vectors in place of scalars, a
// short polynomial for exp, and the next row fetched while this one is worked on.
#include "ops_optimized/common/cpu/rows.h"
#include "ops_optimized/softmax/softmax_math.h"

namespace flbench::softmax {
namespace {

FLBENCH_CPU_KERNEL("log_softmax", cpu::rows<LogForward>);
FLBENCH_CPU_KERNEL("log_softmax_backward", cpu::rows<LogBackward>);

}  // namespace
}  // namespace flbench::softmax
