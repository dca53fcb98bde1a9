// SPDX-License-Identifier: Apache-2.0
// gelu(gate) * up, for the CPU and GPU elementwise skeletons.
#pragma once

#include "ops_optimized/common/gated.h"
#include "ops_optimized/gelu/gelu_math.h"

namespace flbench::gelu {

template <class Math>
using GatedErf = Gated<Erf<Math>>;
template <class Math>
using GatedErfBackward = GatedGradients<Erf<Math>, ErfBackward<Math>>;
template <class Math>
using GatedTanh = Gated<Tanh<Math>>;
template <class Math>
using GatedTanhBackward = GatedGradients<Tanh<Math>, TanhBackward<Math>>;

}  // namespace flbench::gelu
