// SPDX-License-Identifier: Apache-2.0
// SIMT GEMM in true fp32, for any card. The bound is the rate at which an SM issues instructions,
// so nearly all of them must be FMAs. A thread keeps a register tile of up to 16 by 8, for which
// six loads from shared memory feed 128 FMAs. Global loads are vectors of four. Shared memory is
// double-buffered, and the main loop prefetches the next k-tile into registers.
#include "ops_optimized/matmul/gpu/kernels.cuh"
#include "ops_optimized/matmul/gpu/vector_epilogue.cuh"

namespace flbench::matmul {
namespace {

/// A block's tile is ROWS by COLUMNS, and a thread's is 4 ROW_FOURS by 4 COLUMN_FOURS.
template <int ROWS_, int COLUMNS_, int ROW_FOURS_, int COLUMN_FOURS_, int TILE_K_, int BLOCKS_>
struct Shape {
  static constexpr int ROWS = ROWS_, COLUMNS = COLUMNS_, TILE_K = TILE_K_;
  static constexpr int ROW_FOURS = ROW_FOURS_, COLUMN_FOURS = COLUMN_FOURS_;
  static constexpr int DOWN = ROWS / 4 / ROW_FOURS, ACROSS = COLUMNS / 4 / COLUMN_FOURS;
  static constexpr int THREADS = DOWN * ACROSS;
  static constexpr int BLOCKS_IN_SM = BLOCKS_;
};

using Large = Shape<128, 128, 4, 2, 8, 2>;
using Small = Shape<64, 64, 1, 2, 16, 4>;

/// Blocked summation: each k-tile is summed from zero, and then added to a second accumulator. That
/// makes the chain of roundings 16 times shorter.
struct SmallBlockedSum : Shape<64, 64, 1, 2, 16, 1> {};

/// Rows of a or columns of b, for each k. The padding spreads a transposing store over the banks.
template <int LINES, int TILE_K>
struct SharedTile {
  static constexpr int PITCH = LINES + 4;
  Four<float> fours[TILE_K][PITCH / 4];
};

/// A thread's part in loading an operand's tile. Its vectors lie along the lesser stride.
template <class T, int LINES, class S>
class TileLoader {
 public:
  using Target = SharedTile<LINES, S::TILE_K>;

  /// If `up` is given, the tile's second half is its lines.
  __device__ TileLoader(const Factor& operand, const Factor* up, int batch, int first, int end)
      : operand_(operand), up_(up), is_k_major_(operand.k_stride <= operand.line_stride) {
    is_vectorized_ = has_vectors(operand) && (is_k_major_ || (first | end) % 4 == 0) &&
                     (up == nullptr || (has_vectors(*up) && up->k_stride == operand.k_stride));
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      const int own = first + line(i) - (is_up(i) ? LINES / 2 : 0);
      // Lines past the end repeat earlier ones, and their results are dropped.
      const int inside = own < end ? own : first;
      sources_[i] = factor(i).template at<T>(batch, inside, k(i));
      last_[i] = min(end - 1 - inside, 3);
    }
  }

  __device__ bool is_vectorized() const { return is_vectorized_; }

  __device__ void fetch_vectors() {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
      staged_[i] = *reinterpret_cast<const Four<T>*>(sources_[i]);
      sources_[i] += S::TILE_K * operand_.k_stride;
    }
  }

  __device__ void fetch_elements(int k_left) {
#pragma unroll
    for (int i = 0; i < LOADS; ++i) {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        const bool is_inside = is_k_major_ ? k(i) + e < k_left : k(i) < k_left && e <= last_[i];
        staged_[i].of[e] = is_inside ? sources_[i][e * along(factor(i))] : T{};
      }
      sources_[i] += S::TILE_K * factor(i).k_stride;
    }
  }

  __device__ void store(Target& target) const {
    auto* values = reinterpret_cast<float*>(&target);
    if (is_k_major_) {
#pragma unroll
      for (int i = 0; i < 4 * LOADS; ++i)
        values[(k<true>(i / 4) + i % 4) * Target::PITCH + line<true>(i / 4)] = staged(i);
    } else {
#pragma unroll
      for (int i = 0; i < LOADS; ++i) {
        target.fours[k<false>(i)][line<false>(i) / 4] = {staged(4 * i), staged(4 * i + 1),
                                                         staged(4 * i + 2), staged(4 * i + 3)};
      }
    }
  }

 private:
  static constexpr int LOADS = LINES * S::TILE_K / 4 / S::THREADS;
  static_assert(LOADS * 4 * S::THREADS == LINES * S::TILE_K);

  template <bool K_MAJOR>
  __device__ static int line(int i) {
    constexpr int ACROSS = (K_MAJOR ? S::TILE_K : LINES) / 4;
    return K_MAJOR ? threadIdx.x / ACROSS + i * (S::THREADS / ACROSS) : threadIdx.x % ACROSS * 4;
  }
  template <bool K_MAJOR>
  __device__ static int k(int i) {
    constexpr int ACROSS = (K_MAJOR ? S::TILE_K : LINES) / 4;
    return K_MAJOR ? threadIdx.x % ACROSS * 4 : threadIdx.x / ACROSS + i * (S::THREADS / ACROSS);
  }
  __device__ int line(int i) const { return is_k_major_ ? line<true>(i) : line<false>(i); }
  __device__ int k(int i) const { return is_k_major_ ? k<true>(i) : k<false>(i); }
  __device__ bool is_up(int i) const { return up_ != nullptr && line(i) >= LINES / 2; }
  __device__ const Factor& factor(int i) const { return is_up(i) ? *up_ : operand_; }
  __device__ int64_t along(const Factor& f) const {
    return is_k_major_ ? f.k_stride : f.line_stride;
  }
  __device__ bool has_vectors(const Factor& f) const {
    return along(f) == 1 &&
           ((is_k_major_ ? f.line_stride : f.k_stride) | f.batch_stride) % 4 == 0 &&
           reinterpret_cast<uintptr_t>(f.data) % sizeof(Four<T>) == 0;
  }
  __device__ float staged(int i) const { return float(staged_[i / 4].of[i % 4]); }

  const Factor& operand_;
  const Factor* up_;
  bool is_k_major_, is_vectorized_;
  const T* sources_[LOADS];
  int last_[LOADS];  ///< Of an MN-major vector's elements.
  Four<T> staged_[LOADS];
};

template <class In, class Out, class S>
__global__ void __launch_bounds__(S::THREADS, S::BLOCKS_IN_SM)
    gemm_kernel(const FLBENCH_GRID_CONSTANT Product p) {
  constexpr bool IS_BLOCKED_SUM = std::is_same_v<S, SmallBlockedSum>;
  __shared__ SharedTile<S::ROWS, S::TILE_K> a_tiles[2];
  __shared__ SharedTile<S::COLUMNS, S::TILE_K> b_tiles[2];
  Tile tile;
  if (!TileScheduler(p, S::ROWS, S::COLUMNS).find(p, blockIdx.x, tile)) return;
  TileLoader<In, S::ROWS, S> a(p.a, nullptr, tile.batch, tile.row, tile.row_end);
  TileLoader<In, S::COLUMNS, S> b(p.b, p.is_gated() ? &p.up : nullptr, tile.group, tile.column,
                                  p.n);
  // 32 neighbouring threads are 4 down by 8 across, so that each of their loads has no conflict.
  const int down =
      threadIdx.x / 32 / (S::ACROSS / 8) * 4 + threadIdx.x / 16 % 2 * 2 + threadIdx.x % 2;
  const int across = threadIdx.x / 32 % (S::ACROSS / 8) * 8 + threadIdx.x / 2 % 8;
  Four<float> acc[4 * S::ROW_FOURS][S::COLUMN_FOURS] = {};
  Four<float> lefts[2][S::ROW_FOURS];
  Four<float> rights[2][S::COLUMN_FOURS];
  const auto load_fragments = [&](int buffer, int k) {
#pragma unroll
    for (int i = 0; i < S::ROW_FOURS; ++i)
      lefts[k % 2][i] = a_tiles[buffer].fours[k][down + i * S::DOWN];
#pragma unroll
    for (int j = 0; j < S::COLUMN_FOURS; ++j)
      rights[k % 2][j] = b_tiles[buffer].fours[k][across + j * S::ACROSS];
  };
  const auto publish = [&](int buffer) {
    a.store(a_tiles[buffer]);
    b.store(b_tiles[buffer]);
    __syncthreads();
    load_fragments(buffer, 0);
  };
  // One k-tile. The next one's first fragments are loaded before this one's last FMAs.
  const auto multiply = [&](int buffer) {
    decltype(acc) of_k_tile = {};
    auto& sums = IS_BLOCKED_SUM ? of_k_tile : acc;
#pragma unroll
    for (int k = 0; k < S::TILE_K; ++k) {
      k + 1 < S::TILE_K ? load_fragments(buffer, k + 1) : publish(buffer ^ 1);
#pragma unroll
      for (int i = 0; i < 4 * S::ROW_FOURS; ++i) {
#pragma unroll
        for (int step = 0; step < 4 * S::COLUMN_FOURS; ++step) {
          const int j = i % 2 == 0 ? step : 4 * S::COLUMN_FOURS - 1 - step;  // for operand reuse
          float& sum = sums[i][j / 4].of[j % 4];
          sum = fmaf(lefts[k % 2][i / 4].of[i % 4], rights[k % 2][j / 4].of[j % 4], sum);
        }
      }
    }
    if constexpr (IS_BLOCKED_SUM) {
#pragma unroll
      for (int i = 0; i < 4 * S::ROW_FOURS; ++i) {
#pragma unroll
        for (int j = 0; j < 4 * S::COLUMN_FOURS; ++j)
          acc[i][j / 4].of[j % 4] += sums[i][j / 4].of[j % 4];
      }
    }
  };
  int left = p.k;
  int buffer = 0;
  a.fetch_elements(left);
  b.fetch_elements(left);
  publish(0);
  const int vectorized_from = a.is_vectorized() && b.is_vectorized() ? 2 * S::TILE_K : INT32_MAX;
#pragma unroll 1
  for (; left >= vectorized_from; left -= S::TILE_K, buffer ^= 1) {
    a.fetch_vectors();
    b.fetch_vectors();
    multiply(buffer);
  }
#pragma unroll 1
  for (; left > 0; left -= S::TILE_K, buffer ^= 1) {
    a.fetch_elements(left - S::TILE_K);
    b.fetch_elements(left - S::TILE_K);
    multiply(buffer);
  }
  constexpr int HALF = S::COLUMN_FOURS / 2;
#pragma unroll
  for (int i = 0; i < 4 * S::ROW_FOURS; ++i) {
#pragma unroll
    for (int j = 0; j < S::COLUMN_FOURS; ++j) {
      const Place at{tile.batch, tile.row + (down + i / 4 * S::DOWN) * 4 + i % 4,
                     tile.column + (across + j * S::ACROSS) * 4};
      if (at.row >= tile.row_end || at.column >= p.n || (j >= HALF && p.is_gated())) continue;
      finish_four<Out>(p, at, acc[i][j], acc[i][j % HALF + HALF]);
    }
  }
}

template <class In, class Out, class S>
KernelResult start(const KernelCall& call, const Product& p, const char* name) {
  return gpu::launch(call, name, gemm_kernel<In, Out, S>,
                     TileScheduler(p, S::ROWS, S::COLUMNS).count(p), S::THREADS, p);
}

}  // namespace

KernelResult fma_gemm(const KernelCall& call, const Product& p) {
  const auto results_of_busiest_sm = [&](int size) {
    return gpu::ceil_div(TileScheduler(p, size, size).count(p), call.device->processors) * size *
           size;
  };
  const bool is_f32 = call.inputs[0].dtype == DType::F32;
  // For so few results cuBLAS splits K, and is the more accurate for it. A block that has its SM to
  // itself has the registers for a second accumulator.
  if (is_f32 && results_of_busiest_sm(Small::ROWS) == Small::ROWS * Small::COLUMNS)
    return start<float, float, SmallBlockedSum>(call, p, "fma_64x64_blocked_sum");
  // The small tile does a result in about 8/7 of the time, and loses less to wave quantization.
  if (is_f32 && 7 * results_of_busiest_sm(Large::ROWS) < 8 * results_of_busiest_sm(Small::ROWS))
    return start<float, float, Large>(call, p, "fma_128x128");
  return dispatch_types<__half, __nv_bfloat16>(call, [&](auto in, auto out) {
    return start<typename decltype(in)::Type, typename decltype(out)::Type, Small>(call, p,
                                                                                   "fma_64x64");
  });
}

}  // namespace flbench::matmul
