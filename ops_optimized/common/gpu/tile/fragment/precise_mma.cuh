// SPDX-License-Identifier: Apache-2.0
// An Mma's precise GEMMs, in TF32. That has three bits more than bf16, but none more than f16. So
// f16 uses 3xTF32, which splits each operand into a high and a low part.
#pragma once

#include "ops_optimized/common/gpu/tile/fragment/fragment.cuh"

namespace flbench::gpu::tile {

/// `Tf32` has rounded(x), and mma(acc, a, b), which truncates its operands to TF32.
template <class Tf32, DType DTYPE>
struct PreciseMma {
  __device__ static float precise_operand(float value) {
    return DTYPE == DType::F16 ? value : Tf32::rounded(value);
  }

  __device__ static void mma_precise(Acc& acc, const Acc& a, const Acc& b) {
    const Acc left = rounded(a);
    if constexpr (DTYPE == DType::F16) {
      const Acc right = rounded(b);
      Tf32::mma(acc, left, right);
      Tf32::mma(acc, left, b.plus(right, -1));
      Tf32::mma(acc, a.plus(left, -1), right);
    } else {
      Tf32::mma(acc, left, b);
    }
  }

 private:
  __device__ static Acc rounded(Acc acc) {
#pragma unroll
    for (float& element : acc.values) element = Tf32::rounded(element);
    return acc;
  }
};

}  // namespace flbench::gpu::tile
