// SPDX-License-Identifier: Apache-2.0
// A chunk's steps are one side of the tile layer's fragments.
#pragma once

#include "ops_optimized/common/gpu/cache_hint.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/tile/fragment/fragment.cuh"
#include "ops_optimized/linear_attention/chunk.h"

namespace flbench::linear_attention {

using namespace gpu::tile;
static_assert(CHUNK == SIDE);

/// The type of q, k and v. On the tensor cores it is known at compile time.
template <class Mma>
__device__ DType operand_dtype(const Recurrence& p) {
  if constexpr (Mma::ROUNDS) {
    return Mma::DTYPE;
  } else {
    return p.dtype;
  }
}

/// Why an Mma on the tensor cores cannot take the call, or null. It also needs mma.sync.
template <class Mma>
const char* unsupported_reason(const Recurrence& p) {
  if (p.dtype != Mma::DTYPE) return "it is for another type";
  return p.value_width % 4 != 0 ? "the value head dimension must be a multiple of 4" : nullptr;
}

}  // namespace flbench::linear_attention
