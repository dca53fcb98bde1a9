// SPDX-License-Identifier: Apache-2.0
// SiLU. A GPU is bound by memory bandwidth; a CPU by arithmetic for 16-bit types and by memory for
// f32. Against the baseline: vectorized 16-byte accesses and a sigmoid of two special-function
// instructions on a GPU; SIMD, prefetching and an exponential sized to the output type on a CPU.
#include "ops_optimized/activation/silu_math.h"
#include "ops_optimized/common/elementwise.h"

namespace flbench::silu {
namespace {

FLBENCH_OPTIMIZED("silu", elementwise<Forward>);
FLBENCH_OPTIMIZED("silu_backward", elementwise<Backward>);

}  // namespace
}  // namespace flbench::silu
