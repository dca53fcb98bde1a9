// SPDX-License-Identifier: Apache-2.0
// rms_norm. The bound is memory bandwidth. As with layer_norm, each element is read from memory
// once, and the backward accumulates the weight's gradient in the same pass.
#include "ops_optimized/common/rows.h"
#include "ops_optimized/norm/rms_norm_math.h"

namespace flbench::rms_norm {
namespace {

FLBENCH_ROW_KERNEL("rms_norm", Forward);
FLBENCH_ROW_KERNEL("rms_norm_backward", Backward);
FLBENCH_F32_PARAMETERS_KERNEL("rms_norm", Forward);
FLBENCH_F32_PARAMETERS_KERNEL("rms_norm_backward", Backward);

}  // namespace
}  // namespace flbench::rms_norm
