// SPDX-License-Identifier: Apache-2.0
// The Mma on the tensor cores, by mma.sync, for f16 and bf16.
#pragma once

#include "ops_optimized/common/gpu/mma.cuh"
#include "ops_optimized/common/gpu/tile/fragment/precise_mma.cuh"

namespace flbench::gpu::tile {

struct Tf32Cores {
  __device__ static float rounded(float value) {
#if __CUDA_ARCH__ >= 900
    uint32_t bits;
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return __uint_as_float(bits);
#else
    // Half a unit more, and the bits below it dropped. An integer addition would turn the card's
    // own NaN into zero.
    const float raised =
        fmaf(__uint_as_float(__float_as_uint(value) & 0xff800000U), 0x1p-11F, value);
    return __uint_as_float(__float_as_uint(raised) & 0xffffe000U);
#endif
  }

  /// A lane's two neighbours stand for the instruction's columns n and n + 4, in both operands.
  __device__ static void mma([[maybe_unused]] Acc& acc, [[maybe_unused]] const Acc& a,
                             [[maybe_unused]] const Acc& b) {
#if FLBENCH_GPU_MMA
#pragma unroll
    for (int n = 0; n < 4; ++n) {
      float* own = acc.values + n % 2 * 4;
      const float* left = a.values + n / 2 * 4;
      const float* right = b.values + n / 2 * 4 + n % 2 * 2;
      asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, "
          "{%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
          : "+f"(own[0]), "+f"(own[1]), "+f"(own[2]), "+f"(own[3])
          : "r"(__float_as_uint(left[0])), "r"(__float_as_uint(left[2])),
            "r"(__float_as_uint(left[1])), "r"(__float_as_uint(left[3])),
            "r"(__float_as_uint(right[0])), "r"(__float_as_uint(right[1])));
    }
#endif
  }
};

template <class T>
constexpr DType HALF_DTYPE = std::is_same_v<T, __half> ? DType::F16 : DType::BF16;

template <class T>
struct TensorCoreMma : PreciseMma<Tf32Cores, HALF_DTYPE<T>> {
  using Element = T;
  using Pair = uint32_t;
  using Operand = Fragment<TensorCoreMma>;
  static constexpr bool ROUNDS = true;
  static constexpr DType DTYPE = HALF_DTYPE<T>;

  __device__ static Pair pair(float x, float y) { return rounded_pair<T>(x, y); }
  __device__ static void sync() { __syncwarp(); }

  __device__ static float2 floats(Pair pair) {
    if constexpr (DTYPE == DType::F16) {
      return __half22float2(reinterpret_cast<const __half2&>(pair));
    } else {
      return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000U)};
    }
  }

  __device__ static Pair transposed(Pair pair) { return mma::movmatrix(pair); }

  // These are predicated. A branch would keep the compiler from moving other work past them.
  __device__ static void load_if(bool holds, const T* source, Pair& first, Pair& second) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc.v2.u32 {%0, %1}, [%3]; }"
                 : "+r"(first), "+r"(second)
                 : "r"(uint32_t{holds}), "l"(source));
  }

  __device__ static void store_if(bool holds, T* target, Pair first, Pair second) {
    asm volatile(
        "{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.u32 [%1], {%2, %3}; }" ::"r"(
            uint32_t{holds}),
        "l"(target), "r"(first), "r"(second));
  }

  /// The B operand takes its blocks in the other order, and loads them so to save moves.
  template <bool STEP_MAJOR, bool TRANSPOSES, bool IS_B>
  __device__ static Operand read(const T* fragment) {
    const int block =
        (TRANSPOSES != IS_B) == STEP_MAJOR ? transposed_block(lane() / 8) : lane() / 8;
    uint32_t words[4];
    mma::ldmatrix<TRANSPOSES>(
        fragment + block / 2 * fragment_pitch(STEP_MAJOR) / 2 + block % 2 * 64 + lane() % 8 * 8,
        words);
    return {{words[0], words[IS_B ? 2 : 1], words[IS_B ? 1 : 2], words[3]}};
  }

  __device__ static void mma([[maybe_unused]] Acc& acc, [[maybe_unused]] const Operand& a,
                             [[maybe_unused]] const Operand& b) {
#if FLBENCH_GPU_MMA
    mma::m16n8k16<T>(acc.values, a.pairs, b.pairs[0], b.pairs[2]);
    mma::m16n8k16<T>(acc.values + 4, a.pairs, b.pairs[1], b.pairs[3]);
#endif
  }
};

}  // namespace flbench::gpu::tile
