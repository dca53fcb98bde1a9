// SPDX-License-Identifier: Apache-2.0
// An Engine's fine products, in TF32. That has three bits more than bf16, but none more than f16,
// so for f16 each side goes in two parts.
#pragma once

#include "ops_optimized/linear_attention/gpu/squares.cuh"

namespace flbench::linear_attention {

/// `Tf32` has rounded(x), and multiply(sums, a, b), which drops the bits that TF32 has not got.
template <class Tf32, DType DTYPE>
struct FineProducts {
  __device__ static float fine(float value) {
    return DTYPE == DType::F16 ? value : Tf32::rounded(value);
  }

  __device__ static void multiply_fine(Sums& sums, const Sums& a, const Sums& b) {
    const Sums left = rounded(a);
    if constexpr (DTYPE == DType::F16) {
      const Sums right = rounded(b);
      Tf32::multiply(sums, left, right);
      Tf32::multiply(sums, left, b.plus(right, -1));
      Tf32::multiply(sums, a.plus(left, -1), right);
    } else {
      Tf32::multiply(sums, left, b);
    }
  }

 private:
  __device__ static Sums rounded(Sums sums) {
#pragma unroll
    for (float& element : sums.x) element = Tf32::rounded(element);
    return sums;
  }
};

}  // namespace flbench::linear_attention
