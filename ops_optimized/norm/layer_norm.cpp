// SPDX-License-Identifier: Apache-2.0
// layer_norm. The bound is memory bandwidth. The baseline reads a row in every pass, and both
// tensors again for the weight's gradient. Here each element is read from memory once, with
// vectorized accesses, and the backward accumulates its columns' gradients in the same pass.
#include "ops_optimized/common/rows.h"
#include "ops_optimized/norm/layer_norm_math.h"

namespace flbench::layer_norm {
namespace {

FLBENCH_ROW_KERNEL("layer_norm", Forward);
FLBENCH_ROW_KERNEL("layer_norm_backward", Backward);
FLBENCH_F32_PARAMETERS_KERNEL("layer_norm", Forward);
FLBENCH_F32_PARAMETERS_KERNEL("layer_norm_backward", Backward);

}  // namespace
}  // namespace flbench::layer_norm
