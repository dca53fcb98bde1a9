// SPDX-License-Identifier: Apache-2.0
// SIMT GEMM in true fp32, for any card. The bound is FMA throughput. A block computes a 128 by 128
// tile and a thread an 8 by 8 register tile, so four loads from shared memory feed 64 FMAs. Shared
// memory is double-buffered, and the main loop prefetches the next k-tile into registers.
#include "ops_optimized/common/gpu/math.cuh"
#include "ops_optimized/matmul/activation.h"
#include "ops_optimized/matmul/gpu/kernels.cuh"

namespace flbench::matmul {
namespace {

constexpr int TILE = 128;
constexpr int HALF = TILE / 2;
constexpr int TILE_K = 8;
constexpr int THREADS = 256;
constexpr int LOADS = HALF * TILE_K / THREADS;

/// 64 rows of a or columns of b, for each k. The padding spreads a transposing store over the
/// banks.
struct alignas(16) SmemTile {
  float values[TILE_K][HALF + 4];
};

/// A thread's part in loading a tile. Neighbouring threads follow the lesser stride, to coalesce.
template <class T>
class TileLoader {
 public:
  __device__ TileLoader(const Factor& operand, int batch, int first_line, int line_end)
      : step_(TILE_K * operand.k_stride) {
    const bool is_k_major = operand.k_stride <= operand.line_stride;
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const int index = threadIdx.x + i * THREADS;
      const int line = is_k_major ? index / TILE_K : index % HALF;
      const int k = is_k_major ? index % TILE_K : index / HALF;
      places_[i] = k * (HALF + 4) + line;
      // Rows or columns past the end repeat the last, and their results are dropped.
      sources_[i] = operand.at<T>(batch, min(first_line + line, line_end - 1), k);
    }
  }

  __device__ void fetch(int k_left) {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      staged_[i] = places_[i] < min(k_left, TILE_K) * (HALF + 4) ? float(*sources_[i]) : 0;
      sources_[i] += step_;
    }
  }

  __device__ void store(SmemTile& smem) const {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) (&smem.values[0][0])[places_[i]] = staged_[i];
  }

 private:
  const T* sources_[LOADS];
  int64_t step_;
  int places_[LOADS];
  float staged_[LOADS];
};

/// Loads four neighbouring values from each of two tiles.
__device__ void load_fragment(const SmemTile* smem, int k, int line, float (&values)[8]) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const float4 four = *reinterpret_cast<const float4*>(&smem[half].values[k][line]);
    memcpy(values + 4 * half, &four, sizeof(four));
  }
}

/// Not inlined, since 64 copies of every activation would dwarf the kernel.
template <class Out>
__device__ __attribute__((noinline)) void epilogue(const Product& p, int batch, int row, int column,
                                                   float sum, float up) {
  p.out_row<Out>(batch, row)[column] =
      Out(activated<gpu::Math<Out>>(p.activation, p.affine<Out>(sum, batch, row, column), up));
}

template <class In, class Out>
__global__ void __launch_bounds__(THREADS, 2) gemm_kernel(const Product p) {
  __shared__ SmemTile smem[2][4];  // two of a and two of b, double-buffered
  Tile tile;
  if (!TileScheduler(p, TILE, TILE).find(p, blockIdx.x, tile)) return;
  const int n = p.n;
  TileLoader<In> loaders[] = {
      {p.a, tile.batch, tile.row, tile.row_end},
      {p.a, tile.batch, tile.row + HALF, tile.row_end},
      {p.b, tile.group, tile.column, n},
      {p.is_gated() ? p.up : p.b, tile.group, tile.column + (p.is_gated() ? 0 : HALF), n}};
  const int thread_row = threadIdx.x / 16 * 4;
  const int thread_column = threadIdx.x % 16 * 4;
  float acc[8][8] = {};
#pragma unroll
  for (TileLoader<In>& loader : loaders) loader.fetch(p.k);
  for (int left = p.k, buffer = 0; left > 0; left -= TILE_K, buffer ^= 1) {
#pragma unroll
    for (int i = 0; i < 4; ++i) loaders[i].store(smem[buffer][i]);
    __syncthreads();
#pragma unroll
    for (TileLoader<In>& loader : loaders) loader.fetch(left - TILE_K);
#pragma unroll
    for (int k = 0; k < TILE_K; ++k) {
      float a[8];
      float b[8];
      load_fragment(smem[buffer], k, thread_row, a);
      load_fragment(smem[buffer] + 2, k, thread_column, b);
#pragma unroll
      for (int i = 0; i < 64; ++i) acc[i / 8][i % 8] = fmaf(a[i / 8], b[i % 8], acc[i / 8][i % 8]);
    }
  }
#pragma unroll
  for (int i = 0; i < 64; ++i) {
    const int r = i / 8;
    const int c = i % 8;
    const int row = tile.row + thread_row + r / 4 * HALF + r % 4;
    const int column = tile.column + thread_column + c / 4 * HALF + c % 4;
    if (row >= tile.row_end || column >= n || (c >= 4 && p.is_gated())) continue;
    epilogue<Out>(p, tile.batch, row, column, acc[r][c], acc[r][c % 4 + 4]);
  }
}

}  // namespace

KernelResult fma_gemm(const KernelCall& call, const Product& p) {
  return dispatch_types<__half, __nv_bfloat16>(call, [&](auto in, auto out) {
    return gpu::launch(call, "fma_128x128",
                       gemm_kernel<typename decltype(in)::Type, typename decltype(out)::Type>,
                       TileScheduler(p, TILE, TILE).count(p), THREADS, p);
  });
}

}  // namespace flbench::matmul
