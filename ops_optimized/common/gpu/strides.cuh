// SPDX-License-Identifier: Apache-2.0
// Finds where an output's element lies in each input.
#pragma once

#include "flbench/gpu_kernel.cuh"

namespace flbench::gpu {

/// Any strides. Dimensions are kept innermost first, and divided out by multiplication.
template <int INPUTS>
struct Strided {
  /// Over the first `rank` dimensions of the call's operands.
  Strided(const KernelCall& call, int rank) : rank(rank) {
    for (int d = 0; d < rank; ++d) {
      sizes[d] = call.outputs[0].sizes[rank - 1 - d];
      reciprocals[d] = UINT64_MAX / sizes[d] + 1;
      for (int i = 0; i < INPUTS; ++i) strides[d][i] = call.inputs[i].strides[rank - 1 - d];
    }
  }

  /// Whether the multiplication is an exact division for every index below `count`.
  bool is_exact(uint64_t count) const {
    for (int d = 0; d < rank - 1; ++d) {
      if (sizes[d] < 2 || count > UINT64_MAX / sizes[d]) return false;
    }
    return true;
  }

  /// Whether no pack of `n` elements crosses a row or a 16-byte boundary.
  bool holds_packs(int n) const {
    for (int i = 0; i < INPUTS; ++i) {
      if (strides[0][i] > 1) return false;
      for (int d = 1; d < rank; ++d) {
        if (strides[0][i] == 1 && strides[d][i] % n != 0) return false;
      }
    }
    return rank == 1 || sizes[0] % n == 0;
  }

  __device__ void locate(uint64_t index, int64_t (&offsets)[INPUTS]) const {
#pragma unroll
    for (int i = 0; i < INPUTS; ++i) offsets[i] = 0;
#pragma unroll 1
    for (int d = 0; d < rank - 1; ++d) {
      const uint64_t outer = __umul64hi(index, reciprocals[d]);
#pragma unroll
      for (int i = 0; i < INPUTS; ++i) offsets[i] += (index - outer * sizes[d]) * strides[d][i];
      index = outer;
    }
#pragma unroll
    for (int i = 0; i < INPUTS; ++i) offsets[i] += index * strides[rank - 1][i];
  }
  __device__ bool is_broadcast(int input) const { return strides[0][input] == 0; }

  int rank;
  uint64_t sizes[MAX_RANK] = {};
  uint64_t reciprocals[MAX_RANK] = {};
  int64_t strides[MAX_RANK][INPUTS] = {};
};

}  // namespace flbench::gpu
