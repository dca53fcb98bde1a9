// SPDX-License-Identifier: Apache-2.0
// The general kernels in SIMT fp32 arithmetic: for f32, and for cards with no mma.sync. Tiles are
// widened as they are loaded, so one build serves every type.
#include "ops_optimized/attention/gpu/general_backward.cuh"
#include "ops_optimized/attention/gpu/general_decode.cuh"

namespace flbench::attention {
namespace {

struct SimtMma {
  using Element = float;
  static constexpr int BLOCK_N = 16;

  __device__ static float read(const void* data, DType dtype, int64_t at) {
    return read_any(data, dtype, at);
  }
  __device__ static void write(void* data, DType dtype, int64_t at, float value) {
    write_any(data, dtype, at, value);
  }

  template <int COUNT>
  __device__ static void gemm_ss(float (&acc)[COUNT], const SmemTile<SimtMma>& resident,
                                 const SmemTile<SimtMma>& streamed) {
    const auto four = [](const SmemTile<SimtMma>& tile, int row, int c) {
      return *reinterpret_cast<const float4*>(tile.data + row * tile.pitch + c);
    };
#pragma unroll
    for (float& value : acc) value = 0;
#pragma unroll 2
    for (int c = 0; c < resident.width; c += 4) {
#pragma unroll
      for (int i = 0; i < COUNT; ++i) {
        const float4 a = four(resident, Fragment::row(Fragment::half(i)), c);
        const float4 b = four(streamed, Fragment::column(i), c);
        acc[i] = fmaf(a.w, b.w, fmaf(a.z, b.z, fmaf(a.y, b.y, fmaf(a.x, b.x, acc[i]))));
      }
    }
  }

  /// A row of P is spread over a quad, so each thread borrows the others' values in turn.
  template <int COUNT>
  __device__ static void gemm_rs(float (&acc)[ACC_COLUMNS / 2], const float (&probs)[COUNT],
                                 const SmemTile<SimtMma>& streamed) {
#pragma unroll 1
    for (int peer = 0; peer < 4; ++peer) {
      float borrowed[COUNT];
#pragma unroll
      for (int i = 0; i < COUNT; ++i) borrowed[i] = Fragment::quad_shuffle(probs[i], peer);
#pragma unroll
      for (int c = 0; c < ACC_COLUMNS / 2; c += 4) {
        if (2 * c >= streamed.width) break;
#pragma unroll
        for (int i = 0; i < COUNT; ++i) {
          const int row = Fragment::column(i) ^ 2 * peer;
          const float2 pair = *reinterpret_cast<const float2*>(
              streamed.data + row * streamed.pitch + Fragment::column(c));
          acc[c + 2 * Fragment::half(i)] += borrowed[i] * pair.x;
          acc[c + 2 * Fragment::half(i) + 1] += borrowed[i] * pair.y;
        }
      }
    }
  }
};

}  // namespace

KernelResult fma_forward(const KernelCall& call, const Attention& p) {
  return general_forward<SimtMma>(call, "flash_fma", p);
}

KernelResult fma_backward(const KernelCall& call, const Attention& p) {
  return general_backward<SimtMma>(call, "flash_fma", p);
}

KernelResult fma_decode(const KernelCall& call, const Paged& p) {
  return decode<SimtMma>(call, "split_kv_fma", p);
}

}  // namespace flbench::attention
