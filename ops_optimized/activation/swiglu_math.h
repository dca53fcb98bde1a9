// SPDX-License-Identifier: Apache-2.0
// silu(gate) * up, for the CPU and GPU elementwise skeletons.
#pragma once

#include "ops_optimized/activation/gated.h"
#include "ops_optimized/activation/silu_math.h"

namespace flbench::silu {

template <class Math>
using GatedForward = Gated<Forward<Math>>;
template <class Math>
using GatedBackward = GatedGradients<Forward<Math>, Backward<Math>>;

}  // namespace flbench::silu
