// SPDX-License-Identifier: Apache-2.0
// Polynomials over either arithmetic: gpu::Math on one float, or cpu::Math on vectors.
#pragma once

#if defined(__CUDACC__)
#define FLBENCH_INLINE __device__ __forceinline__
#else
// The CPU skeletons flatten their loops. GCC stops flattening at an always_inline function.
#define FLBENCH_INLINE inline
#endif

namespace flbench {

/// c0 + c1 x + c2 x^2 + ..., by Horner's rule.
template <class Math, class... Rest>
FLBENCH_INLINE typename Math::Value polynomial([[maybe_unused]] const typename Math::Value& x,
                                               float c0, Rest... rest) {
  if constexpr (sizeof...(Rest) == 0) {
    return c0;
  } else {
    return Math::fma(polynomial<Math>(x, rest...), x, c0);
  }
}

}  // namespace flbench
