// SPDX-License-Identifier: Apache-2.0
// add_rms_norm. The bound is memory bandwidth. It is rms_norm with the residual add fused in,
// which saves reading the sum back: four tensors move in place of five, and in the backward four
// in place of six.
#include "ops_optimized/common/rows.h"
#include "ops_optimized/norm/rms_norm_math.h"

namespace flbench::rms_norm {
namespace {

FLBENCH_ROW_KERNEL("add_rms_norm", AddForward);
FLBENCH_ROW_KERNEL("add_rms_norm_backward", AddBackward);
FLBENCH_F32_PARAMETERS_KERNEL("add_rms_norm", AddForward);
FLBENCH_F32_PARAMETERS_KERNEL("add_rms_norm_backward", AddBackward);

}  // namespace
}  // namespace flbench::rms_norm
