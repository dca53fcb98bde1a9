// SPDX-License-Identifier: Apache-2.0
// SwiGLU, fused. The bound is memory bandwidth. The activation never reaches memory, so three
// tensors move where PyTorch moves five, and in the backward five where it moves nine. Against the
// baseline, it has silu's vectorized accesses and cheap exponential.
#include "ops_optimized/activation/swiglu_math.h"
#include "ops_optimized/common/elementwise.h"

namespace flbench::silu {
namespace {

FLBENCH_OPTIMIZED("swiglu", elementwise<GatedForward>);
FLBENCH_OPTIMIZED("swiglu_backward", elementwise<GatedBackward>);

}  // namespace
}  // namespace flbench::silu
