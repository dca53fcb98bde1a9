// SPDX-License-Identifier: Apache-2.0
// The epilogue of the kernels in which a thread ends with four neighbouring results of a row.
#pragma once

#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/matmul/activation.h"

/// Lets a kernel pass on a reference to its parameter, without a copy in local memory.
#if FLBENCH_GPU_PTX && __CUDA_ARCH__ >= 700 && CUDART_VERSION >= 11070
#define FLBENCH_GRID_CONSTANT __grid_constant__
#else
#define FLBENCH_GRID_CONSTANT
#endif

namespace flbench::matmul {

template <class T>
struct alignas(4 * sizeof(T)) Four {
  T of[4];
};

__device__ inline void operator+=(Four<float>& sums, const Four<float>& more) {
#pragma unroll
  for (int e = 0; e < 4; ++e) sums.of[e] += more.of[e];
}

/// The first of four results. The last ones may lie past the row's end.
struct Place {
  int batch, row, column;
};

template <class Out>
__device__ void store_four(const Product& p, void* output, Place at, const Four<float>& values) {
  Out* target = p.row_of<Out>(output, at.batch, at.row) + at.column;
  Four<Out> rounded;
#pragma unroll
  for (int e = 0; e < 4; ++e) rounded.of[e] = Out(values.of[e]);
  const int left = static_cast<int>(p.n) - at.column;
  if (__builtin_expect(left >= 4 && reinterpret_cast<uintptr_t>(target) % sizeof(rounded) == 0,
                       1)) {
    *reinterpret_cast<Four<Out>*>(target) = rounded;
    return;
  }
#pragma unroll
  for (int e = 0; e < 4; ++e) {
    if (e < left) target[e] = rounded.of[e];
  }
}

/// Applies the scales, the addend and the activation. Not inlined: the code of a plain GEMM stays
/// short, and a cold kernel waits for memory at every jump over code that it does not run.
template <class Out>
__device__ __attribute__((noinline)) Four<float> fused_four(const Product& p, Place at,
                                                            Four<float> sums, Four<float> ups) {
#pragma unroll
  for (int e = 0; e < 4; ++e) {
    const int column = min(at.column + e, static_cast<int>(p.n) - 1);
    sums.of[e] = p.affine<Out>(sums.of[e], at.batch, at.row, column);
  }
  if (p.activation == Activation::None) return sums;
  if (p.saved[0] != nullptr) store_four<Out>(p, p.saved[0], at, sums);
  if (p.saved[1] != nullptr) store_four<Out>(p, p.saved[1], at, ups);
  with_activation<gpu::Math<Out>>(p.activation, [&](auto op) {
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      const float in[] = {sums.of[e], ups.of[e]};
      op(in, &sums.of[e]);
    }
  });
  return sums;
}

/// `ups` is read by a gated GEMM alone.
template <class Out>
__device__ void finish_four(const Product& p, Place at, const Four<float>& sums,
                            const Four<float>& ups) {
  store_four<Out>(p, p.out, at, p.is_plain() ? sums : fused_four<Out>(p, at, sums, ups));
}

}  // namespace flbench::matmul
