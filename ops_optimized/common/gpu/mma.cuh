// SPDX-License-Identifier: Apache-2.0
// ldmatrix and mma.sync: a warp's MMA on the tensor cores, for f16 and bf16, from Ampere on.
#pragma once

#include <type_traits>

#include "flbench/gpu_kernel.cuh"

/// For an older target, a kernel that uses this file is empty.
#if __CUDA_ARCH__ >= 800
#define FLBENCH_GPU_MMA 1
#else
#define FLBENCH_GPU_MMA 0
#endif

namespace flbench::gpu {

template <class T>
using Two = std::conditional_t<std::is_same_v<T, __half>, __half2, __nv_bfloat162>;

template <class T>
__device__ uint32_t rounded_pair(float first, float second) {
  Two<T> two;
  if constexpr (std::is_same_v<T, __half>) {
    two = __floats2half2_rn(first, second);
  } else {
    two = __floats2bfloat162_rn(first, second);
  }
  return reinterpret_cast<const uint32_t&>(two);
}

namespace mma {

/// Whether the card has mma.sync for bf16, and this build has code for it.
bool is_usable(const KernelCall& call);

/// Loads four 8 by 8 matrices from shared memory. Lane 8 s + r gives the address of row r of matrix
/// s, and each lane gets one pair of every matrix.
template <bool TRANSPOSES>
__device__ void ldmatrix(const void* row, uint32_t* words) {
#define FLBENCH_LDMATRIX(form)                                                            \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" form ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])           \
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(row)))                \
               : "memory")
  if constexpr (TRANSPOSES) {
    FLBENCH_LDMATRIX(".trans");
  } else {
    FLBENCH_LDMATRIX("");
  }
#undef FLBENCH_LDMATRIX
}

/// Transposes an 8 by 8 matrix, of which each lane has one pair.
__device__ inline uint32_t movmatrix(uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// acc += a b, on an accumulator fragment of 16 rows by 8 columns.
template <class T>
__device__ void m16n8k16(float* acc, const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define FLBENCH_MMA(type)                                      \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type   \
      ".f32 {%0, %1, %2, %3}, "                                \
      "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"          \
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3]) \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, __half>) {
    FLBENCH_MMA("f16");
  } else {
    FLBENCH_MMA("bf16");
  }
#undef FLBENCH_MMA
}

}  // namespace mma
}  // namespace flbench::gpu
