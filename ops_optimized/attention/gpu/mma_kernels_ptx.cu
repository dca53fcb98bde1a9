// SPDX-License-Identifier: Apache-2.0
// The general kernels on the tensor cores, by mma.sync. The accumulator's layout is also that of
// the next GEMM's A operand, so P is rounded in registers and never stored.
#include "ops_optimized/attention/gpu/general_backward.cuh"
#include "ops_optimized/attention/gpu/general_decode.cuh"
#include "ops_optimized/common/gpu/mma.cuh"

namespace flbench::attention {
namespace {

template <class T>
struct TensorCoreMma {
  using Element = T;
  static constexpr int BLOCK_N = 64;

  __device__ static float read(const void* data, DType /*dtype*/, int64_t at) {
    return float(static_cast<const T*>(data)[at]);
  }
  __device__ static void write(void* data, DType /*dtype*/, int64_t at, float value) {
    static_cast<T*>(data)[at] = T(value);
  }

  /// This lane's address for an ldmatrix of 16 rows by 16 channels: the upper matrix, the lower,
  /// and both again for the next eight channels.
  __device__ static const T* ldmatrix_row(const SmemTile<TensorCoreMma>& tile, int row) {
    return tile.data + (row + threadIdx.x % 16) * tile.pitch + threadIdx.x % LOGICAL_WARP / 16 * 8;
  }

  template <int COUNT>
  __device__ static void gemm_ss(float (&acc)[COUNT], const SmemTile<TensorCoreMma>& resident,
                                 const SmemTile<TensorCoreMma>& streamed) {
#pragma unroll
    for (float& value : acc) value = 0;
#if FLBENCH_GPU_MMA
#pragma unroll 4
    for (int c = 0; c < resident.width; c += 16) {
      uint32_t a[4], b[4];
      gpu::mma::ldmatrix<false>(ldmatrix_row(resident, threadIdx.x / LOGICAL_WARP * WARP_ROWS) + c,
                                a);
#pragma unroll
      for (int i = 0; i < COUNT; i += 8) {
        gpu::mma::ldmatrix<false>(ldmatrix_row(streamed, 2 * i) + c, b);
        gpu::mma::m16n8k16<T>(acc + i, a, b[0], b[2]);
        gpu::mma::m16n8k16<T>(acc + i + 4, a, b[1], b[3]);
      }
    }
#endif
  }

  template <int COUNT>
  __device__ static void gemm_rs(float (&acc)[ACC_COLUMNS / 2], const float (&probs)[COUNT],
                                 const SmemTile<TensorCoreMma>& streamed) {
#if FLBENCH_GPU_MMA
    uint32_t a[COUNT / 8][4];
#pragma unroll
    for (int i = 0; i < COUNT / 2; ++i)
      a[i / 4][i % 4] = gpu::rounded_pair<T>(probs[2 * i], probs[2 * i + 1]);
#pragma unroll
    for (int c = 0; c < ACC_COLUMNS; c += 16) {
      if (c >= streamed.width) break;
#pragma unroll
      for (int step = 0; step < COUNT / 8; ++step) {
        uint32_t b[4];
        gpu::mma::ldmatrix<true>(ldmatrix_row(streamed, 16 * step) + c, b);
        gpu::mma::m16n8k16<T>(acc + c / 2, a[step], b[0], b[1]);
        gpu::mma::m16n8k16<T>(acc + c / 2 + 4, a[step], b[2], b[3]);
      }
    }
#endif
  }
};

/// Calls `body(TensorCoreMma<T>{})`.
template <class Body>
KernelResult with_tensor_cores(const KernelCall& call, DType dtype, Body body) {
  if (dtype == DType::F32 || !gpu::mma::is_usable(call))
    return declined("needs Ampere or later, and 16-bit operands");
  return dtype == DType::F16 ? body(TensorCoreMma<__half>{}) : body(TensorCoreMma<__nv_bfloat16>{});
}

}  // namespace

KernelResult mma_forward(const KernelCall& call, const Attention& p) {
  return with_tensor_cores(call, p.dtype, [&](auto mma_type) {
    return general_forward<decltype(mma_type)>(call, "flash_mma", p);
  });
}

KernelResult mma_backward(const KernelCall& call, const Attention& p) {
  return with_tensor_cores(call, p.dtype, [&](auto mma_type) {
    return general_backward<decltype(mma_type)>(call, "flash_mma", p);
  });
}

KernelResult mma_normalizers(const KernelCall& call, const Attention& p, Normalizer* normalizers) {
  return with_tensor_cores(call, p.dtype, [&](auto mma_type) {
    using Mma = decltype(mma_type);
    const gpu::BlockShape shape = largest_block(
        normalizers_kernel<Mma>, MAX_THREADS,
        [&](int rows) { return SmemTile<Mma>::bytes(rows + Mma::BLOCK_N, p.q.width); });
    return gpu::launch_shaped(call, "normalizers", normalizers_kernel<Mma>,
                              WorkTile::blocks(p, Side::Queries, shape, p.q.heads, 1), shape, p,
                              normalizers);
  });
}

KernelResult mma_decode(const KernelCall& call, const Paged& p) {
  return with_tensor_cores(call, p.dtype, [&](auto mma_type) {
    return decode<decltype(mma_type)>(call, "split_kv_mma", p);
  });
}

}  // namespace flbench::attention
