// SPDX-License-Identifier: Apache-2.0
// The general kernels on the tensor cores, by mma.sync. Sums lie as the next product wants its left
// factor, so weights are rounded in registers and never stored.
#include "ops_optimized/attention/gpu/decode.cuh"
#include "ops_optimized/attention/gpu/general_backward.cuh"
#include "ops_optimized/common/gpu/mma.cuh"

namespace flbench::attention {
namespace {

template <class T>
struct Mma {
  using Element = T;
  static constexpr int STREAMED = 64;

  __device__ static float read(const void* data, DType /*dtype*/, int64_t at) {
    return float(static_cast<const T*>(data)[at]);
  }
  __device__ static void write(void* data, DType /*dtype*/, int64_t at, float value) {
    static_cast<T*>(data)[at] = T(value);
  }

  /// The row that this lane names, of 16 rows by 16 channels: the upper squares, then the lower,
  /// and both again for the later channels.
  __device__ static const T* corner(const Sheet<Mma>& sheet, int row) {
    return sheet.data + (row + threadIdx.x % 16) * sheet.pitch + threadIdx.x % CREW / 16 * 8;
  }

  template <int COUNT>
  __device__ static void dots(float (&sums)[COUNT], const Sheet<Mma>& kept,
                              const Sheet<Mma>& streamed) {
#pragma unroll
    for (float& sum : sums) sum = 0;
#if FLBENCH_GPU_MMA
#pragma unroll 4
    for (int c = 0; c < kept.width; c += 16) {
      uint32_t a[4], b[4];
      gpu::mma::read_squares<false>(corner(kept, threadIdx.x / CREW * CREW_ROWS) + c, a);
#pragma unroll
      for (int i = 0; i < COUNT; i += 8) {
        gpu::mma::read_squares<false>(corner(streamed, 2 * i) + c, b);
        gpu::mma::multiply<T>(sums + i, a, b[0], b[2]);
        gpu::mma::multiply<T>(sums + i + 4, a, b[1], b[3]);
      }
    }
#endif
  }

  template <int COUNT>
  __device__ static void add(float (&sums)[COLUMNS / 2], const float (&weights)[COUNT],
                             const Sheet<Mma>& streamed) {
#if FLBENCH_GPU_MMA
    uint32_t a[COUNT / 8][4];
#pragma unroll
    for (int i = 0; i < COUNT / 2; ++i)
      a[i / 4][i % 4] = gpu::rounded_pair<T>(weights[2 * i], weights[2 * i + 1]);
#pragma unroll
    for (int c = 0; c < COLUMNS; c += 16) {
      if (c >= streamed.width) break;
#pragma unroll
      for (int step = 0; step < COUNT / 8; ++step) {
        uint32_t b[4];
        gpu::mma::read_squares<true>(corner(streamed, 16 * step) + c, b);
        gpu::mma::multiply<T>(sums + c / 2, a[step], b[0], b[1]);
        gpu::mma::multiply<T>(sums + c / 2 + 4, a[step], b[2], b[3]);
      }
    }
#endif
  }
};

/// Calls `body(Mma<T>{})`.
template <class Body>
KernelResult with_engine(const KernelCall& call, DType dtype, Body body) {
  if (dtype == DType::F32 || !gpu::mma::is_usable(call))
    return declined("needs Ampere or later, and 16-bit operands");
  return dtype == DType::F16 ? body(Mma<__half>{}) : body(Mma<__nv_bfloat16>{});
}

}  // namespace

KernelResult mma_forward(const KernelCall& call, const Attention& p) {
  return with_engine(call, p.dtype, [&](auto engine) {
    return general_forward<decltype(engine)>(call, "flash_mma", p);
  });
}

KernelResult mma_backward(const KernelCall& call, const Attention& p) {
  return with_engine(call, p.dtype, [&](auto engine) {
    return general_backward<decltype(engine)>(call, "flash_mma", p);
  });
}

KernelResult mma_decode(const KernelCall& call, const Paged& p) {
  return with_engine(call, p.dtype, [&](auto engine) {
    return decode<decltype(engine)>(call, "stretches_mma", p);
  });
}

}  // namespace flbench::attention
