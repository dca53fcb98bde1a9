// SPDX-License-Identifier: Apache-2.0
// The general kernels in plain fp32 arithmetic: for f32, and for cards with no mma.sync. Sheets are
// widened as they are loaded, so one build serves every type.
#include "ops_optimized/attention/gpu/decode.cuh"
#include "ops_optimized/attention/gpu/general_backward.cuh"

namespace flbench::attention {
namespace {

struct Fma {
  using Element = float;
  static constexpr int STREAMED = 16;

  __device__ static float read(const void* data, DType dtype, int64_t at) {
    return read_any(data, dtype, at);
  }
  __device__ static void write(void* data, DType dtype, int64_t at, float value) {
    write_any(data, dtype, at, value);
  }

  template <int COUNT>
  __device__ static void dots(float (&sums)[COUNT], const Sheet<Fma>& kept,
                              const Sheet<Fma>& streamed) {
    const auto four = [](const Sheet<Fma>& sheet, int row, int c) {
      return *reinterpret_cast<const float4*>(sheet.data + row * sheet.pitch + c);
    };
#pragma unroll
    for (float& sum : sums) sum = 0;
#pragma unroll 2
    for (int c = 0; c < kept.width; c += 4) {
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        const float4 a = four(kept, Fragment::row(Fragment::half(i)), c);
        const float4 b = four(streamed, Fragment::column(i), c);
        sums[i] = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, sums[i]))));
      }
    }
  }

  /// A row's weights are spread over four threads, so each borrows the others' in turn.
  template <int COUNT>
  __device__ static void add(float (&sums)[COLUMNS / 2], const float (&weights)[COUNT],
                             const Sheet<Fma>& streamed) {
#pragma unroll 1
    for (int peer = 0; peer < 4; ++peer) {
      float borrowed[COUNT];
#pragma unroll
      for (int i = 0; i < COUNT; ++i) borrowed[i] = Fragment::from_peer(weights[i], peer);
#pragma unroll
      for (int c = 0; c < COLUMNS / 2; c += 4) {
        if (2 * c >= streamed.width) break;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
          const int row = Fragment::column(i) ^ 2 * peer;
          const float2 pair = *reinterpret_cast<const float2*>(
              streamed.data + row * streamed.pitch + Fragment::column(c));
          sums[c + 2 * Fragment::half(i)] += borrowed[i] * pair.x;
          sums[c + 2 * Fragment::half(i) + 1] += borrowed[i] * pair.y;
        }
      }
    }
  }
};

}  // namespace

KernelResult fma_forward(const KernelCall& call, const Attention& p) {
  return general_forward<Fma>(call, "flash_fma", p);
}

KernelResult fma_backward(const KernelCall& call, const Attention& p) {
  return general_backward<Fma>(call, "flash_fma", p);
}

KernelResult fma_decode(const KernelCall& call, const Paged& p) {
  return decode<Fma>(call, "stretches_fma", p);
}

}  // namespace flbench::attention
