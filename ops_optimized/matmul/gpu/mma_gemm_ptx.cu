// SPDX-License-Identifier: Apache-2.0
// Multistage tensor-core GEMM by mma.sync, for Ampere and Ada, and for operands that TMA cannot
// read. The bound is the tensor cores. A block computes a 128 by 128 tile, and each of its eight
// warps 32 by 64. Operands pass through a four-stage cp.async pipeline in their own layout, and
// ldmatrix transposes the MN-major ones. Unaligned vectors are loaded an element at a time.
#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/matmul/gpu/epilogue.cuh"
#include "ops_optimized/matmul/gpu/kernels.cuh"

namespace flbench::matmul {
namespace {

constexpr int TILE = 128;
constexpr int HALF = TILE / 2;
constexpr int TILE_K = 32;
constexpr int STAGES = 4;
constexpr int THREADS = 256;
constexpr int VECTOR = 8;

/// 64 rows of a or columns of b, by TILE_K. The padding avoids bank conflicts in ldmatrix.
template <class T, bool K_MAJOR>
struct alignas(16) SmemTile {
  static constexpr int WIDTH = K_MAJOR ? TILE_K : HALF;

  /// Loads a 16 by 16 fragment as four 8 by 8 matrices: the upper, the lower, and both again for
  /// the second half of K.
  __device__ void load_fragment(int line, int k, uint32_t (&words)[4]) const {
    const int lane = threadIdx.x % 32;
    line += lane / 8 % 2 * 8;
    k += lane / 16 * 8;
    gpu::mma::ldmatrix<!K_MAJOR>(
        K_MAJOR ? &values[line + lane % 8][k] : &values[k + lane % 8][line], words);
  }

  T values[HALF * TILE_K / WIDTH][WIDTH + VECTOR];
};

/// Loads a thread's 16-byte vector of each k-tile in turn. What lies past `line_end` or K is zero.
template <class T, bool K_MAJOR>
class TileLoader {
 public:
  __device__ TileLoader(const Factor& operand, int batch, int first_line, int line_end) {
    const int line = first_line + (K_MAJOR ? outer() : inner());
    source_ = operand.at<T>(batch, line, K_MAJOR ? inner() : outer());
    lines_left_ = line_end - line;
    // A step moves it by a multiple of 16 bytes, so this holds for every k-tile.
    is_vectorized_ = stride(operand) == 1 && gpu::misalignment(source_) == 0 &&
                     lines_left_ >= (K_MAJOR ? 1 : VECTOR);
  }

  __device__ void load(SmemTile<T, K_MAJOR>& smem, const Factor& operand, int k_left) {
    auto* target = reinterpret_cast<uint4*>(&smem.values[outer()][inner()]);
    if (is_vectorized_ && k_left >= TILE_K) {
      gpu::async_copy::start(target, source_);
    } else {
      k_left -= K_MAJOR ? inner() : outer();
      const int count = min(k_left, lines_left_) <= 0 ? 0 : K_MAJOR ? k_left : lines_left_;
      gpu::Pack<T, VECTOR>::gather([&](int e) {
        return e < count ? __ldg(source_ + e * stride(operand)) : T(0.0F);
      }).store_shared(target);
    }
    source_ += TILE_K * operand.k_stride;
  }

 private:
  static constexpr int VECTORS = SmemTile<T, K_MAJOR>::WIDTH / VECTOR;

  __device__ static int outer() { return threadIdx.x / VECTORS; }
  __device__ static int inner() { return threadIdx.x % VECTORS * VECTOR; }
  __device__ static int64_t stride(const Factor& operand) {
    return K_MAJOR ? operand.k_stride : operand.line_stride;
  }

  const T* source_;
  int lines_left_;
  bool is_vectorized_;
};

template <class T, bool A_K_MAJOR, bool B_K_MAJOR>
struct Stage {
  SmemTile<T, A_K_MAJOR> a[2];
  SmemTile<T, B_K_MAJOR> b[2];
};

#if FLBENCH_GPU_MMA

/// In a gated GEMM a warp takes the same 32 columns of both tiles of b, and otherwise one tile.
template <class T, class Stage>
__device__ void warp_mma(const Stage& stage, int warp_m, int warp_n, bool is_gated,
                         float (&acc)[2][32]) {
#pragma unroll
  for (int k = 0; k < TILE_K; k += 16) {
    uint32_t a[2][4];
#pragma unroll
    for (int i = 0; i < 2; ++i)
      stage.a[warp_m / 2].load_fragment(warp_m % 2 * 32 + i * 16, k, a[i]);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      uint32_t b[4];
      stage.b[is_gated ? j / 2 : warp_n].load_fragment(
          (is_gated ? warp_n : j / 2) * 32 + j % 2 * 16, k, b);
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        gpu::mma::m16n8k16<T>(&acc[i][8 * j], a[i], b[0], b[2]);
        gpu::mma::m16n8k16<T>(&acc[i][8 * j + 4], a[i], b[1], b[3]);
      }
    }
  }
}

#endif

template <class T, bool A_K_MAJOR, bool B_K_MAJOR>
__global__ void __launch_bounds__(THREADS, 2) gemm_kernel(const __grid_constant__ Product p) {
#if FLBENCH_GPU_MMA
  extern __shared__ uint4 memory[];
  auto* stages = reinterpret_cast<Stage<T, A_K_MAJOR, B_K_MAJOR>*>(memory);
  Tile tile;
  if (!TileScheduler(p, TILE, TILE).find(p, blockIdx.x, tile)) return;
  const int steps = gpu::ceil_div(p.k, TILE_K);
  const bool is_gated = p.is_gated();
  const int n = p.n;
  const Factor& second = is_gated ? p.up : p.b;
  TileLoader<T, A_K_MAJOR> a[] = {{p.a, tile.batch, tile.row, tile.row_end},
                                  {p.a, tile.batch, tile.row + HALF, tile.row_end}};
  TileLoader<T, B_K_MAJOR> b[] = {{p.b, tile.group, tile.column, n},
                                  {second, tile.group, tile.column + (is_gated ? 0 : HALF), n}};
  const auto prefetch_stage = [&](int step) {
    if (step < steps) {
      auto& stage = stages[step % STAGES];
      const int k_left = static_cast<int>(p.k) - step * TILE_K;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        a[half].load(stage.a[half], p.a, k_left);
        b[half].load(stage.b[half], half == 1 ? second : p.b, k_left);
      }
    }
    gpu::async_copy::commit();
  };
  const int warp_m = threadIdx.x / 64;
  const int warp_n = threadIdx.x / 32 % 2;
  float acc[2][32] = {};
#pragma unroll 1
  for (int step = 1 - STAGES; step < steps; ++step) {
    gpu::async_copy::wait<STAGES - 2>();
    __syncthreads();
    prefetch_stage(step + STAGES - 1);
    if (step >= 0) warp_mma<T>(stages[step % STAGES], warp_m, warp_n, is_gated, acc);
  }
  tile.column += warp_n * (is_gated ? HALF / 2 : HALF);
  tile.row += warp_m * 32;
#pragma unroll
  for (int i = 0; i < 2; ++i, tile.row += 16) {
    if (tile.row >= tile.row_end) break;
    apply_epilogue<T, T>(p, tile, acc[i]);
    store_direct<T>(p, tile, acc[i]);
  }
#endif
}

}  // namespace

KernelResult mma_gemm(const KernelCall& call, const Product& p) {
  const DType dtype = call.inputs[0].dtype;
  if ((dtype != DType::F16 && dtype != DType::BF16) || !gpu::mma::is_usable(call)) {
    return declined("needs Ampere or later, and 16-bit operands");
  }
  return with_flag(dtype == DType::F16, [&](auto is_half) {
    return with_flag(p.a.k_stride <= p.a.line_stride, [&](auto a) {
      return with_flag(p.b.k_stride <= p.b.line_stride, [&](auto b) {
        using T = std::conditional_t<decltype(is_half)::value, __half, __nv_bfloat16>;
        const auto kernel = gemm_kernel<T, decltype(a)::value, decltype(b)::value>;
        const gpu::BlockShape shape{
            THREADS, STAGES * sizeof(Stage<T, decltype(a)::value, decltype(b)::value>)};
        if (gpu::capacity(reinterpret_cast<const void*>(kernel), shape) == 0)
          return declined("a block does not fit this card");
        return gpu::launch_shaped(call, "mma_128x128", kernel,
                                  TileScheduler(p, TILE, TILE).count(p), shape, p);
      });
    });
  });
}

}  // namespace flbench::matmul
