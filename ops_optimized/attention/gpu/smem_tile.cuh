// SPDX-License-Identifier: Apache-2.0
// The parts of the general kernels, which take any mask, dropout and strides. A block keeps
// block_m() rows of one operand in shared memory, 16 for each warp, while tiles of another stream
// past. An `Mma` class supplies the warp-level GEMMs, in Fragment's accumulator layout:
//
//   Element, BLOCK_N                   a tile's element type, and the rows of a streamed tile
//   read(data, dtype, at), write(data, dtype, at, value)
//   gemm_ss(acc, resident, streamed)   acc = resident * streamed', as in S = Q K'
//   gemm_rs(acc, probs, streamed)      acc += probs * streamed, as in O += P V; P is in registers
#pragma once

#include <cfloat>

#include "ops_optimized/attention/gpu/kernels.cuh"
#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/math.cuh"

namespace flbench::attention {

/// The threads that share 16 rows. Comments call them a warp, whatever the hardware's warp size.
constexpr int LOGICAL_WARP = 32;
constexpr int WARP_ROWS = 16;
constexpr int MAX_THREADS = 4 * LOGICAL_WARP;
/// The output columns that one block's registers hold. Wider heads take two blocks.
constexpr int ACC_COLUMNS = 128;

/// The accumulator's layout, which is mma.sync's: where a thread's acc[i] lies in its block's tile.
struct Fragment {
  /// Which of the thread's two rows.
  __device__ static constexpr int half(int i) { return i / 2 % 2; }
  __device__ static int row(int half) {
    return threadIdx.x / LOGICAL_WARP * WARP_ROWS + threadIdx.x % LOGICAL_WARP / 4 + 8 * half;
  }
  __device__ static int column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  /// Reads from another thread of the quad, the four threads that share these rows.
  __device__ static float quad_shuffle(float value, int distance) {
    return __shfl_xor_sync(~decltype(__activemask()){}, value, distance);
  }
  __device__ static float quad_max(float value) {
    value = fmaxf(value, quad_shuffle(value, 1));
    return fmaxf(value, quad_shuffle(value, 2));
  }
  __device__ static float quad_sum(float value) {
    value += quad_shuffle(value, 1);
    return value + quad_shuffle(value, 2);
  }
};

__device__ inline int block_m() {
  return blockDim.x / LOGICAL_WARP * WARP_ROWS;
}

__device__ inline float read_any(const void* data, DType dtype, int64_t at) {
  if (dtype == DType::F32) return static_cast<const float*>(data)[at];
  return dtype == DType::F16 ? float(static_cast<const __half*>(data)[at])
                             : float(static_cast<const __nv_bfloat16*>(data)[at]);
}

__device__ inline void write_any(void* data, DType dtype, int64_t at, float value) {
  if (dtype == DType::F32) static_cast<float*>(data)[at] = value;
  if (dtype == DType::F16) static_cast<__half*>(data)[at] = __half(value);
  if (dtype == DType::BF16) static_cast<__nv_bfloat16*>(data)[at] = __nv_bfloat16(value);
}

/// A shared-memory tile, with zeros up to a multiple of 16 channels. Each row has 16 bytes of
/// padding, which avoids bank conflicts.
template <class Mma>
struct SmemTile {
  using Element = typename Mma::Element;
  static constexpr int VECTOR = 16 / sizeof(Element);

  __host__ __device__ static int padded(int channels) { return tiles_in(channels, 16) * 16; }
  __host__ __device__ static int bytes(int rows, int channels) {
    return rows * (padded(channels) + VECTOR) * sizeof(Element);
  }

  /// The first tile, which begins `skipped` bytes into the block's shared memory.
  __device__ static SmemTile first(int rows, int channels, int skipped = 0) {
    return {reinterpret_cast<Element*>(gpu::dynamic_memory() + skipped / 16), rows,
            padded(channels), padded(channels) + VECTOR};
  }
  __device__ SmemTile next(int next_rows, int channels) const {
    return {data + rows * pitch, next_rows, padded(channels), padded(channels) + VECTOR};
  }

  /// The ACC_COLUMNS that begin at `column`.
  __device__ SmemTile part(int column) const {
    return {data + column, rows, min(width - column, ACC_COLUMNS), pitch};
  }

  /// Starts to copy `count` rows, each from `offset_of(row)` in `source`, and clears the rest.
  template <class Offset>
  __device__ void load(const Rows& source, DType dtype, int count, Offset offset_of) const {
    const int bits = width < 16 * VECTOR ? 3 : 4;
    const int along = 1 << bits;  // threads on a row
    const int down = blockDim.x >> bits;
    if (source.is_aligned && (sizeof(Element) == 2 || dtype == DType::F32)) {
#pragma unroll 1
      for (int c = (threadIdx.x & (along - 1)) * VECTOR; c < width; c += along * VECTOR) {
        const Element* from = static_cast<const Element*>(source.data) + c;
        const int loaded = c < source.width ? min(count, rows) : 0;
        int row = threadIdx.x >> bits;
        const auto place = [&](int r) { return reinterpret_cast<uint4*>(data + r * pitch + c); };
#pragma unroll 1
        for (; row + 3 * down < loaded; row += 4 * down) {
          int64_t offsets[4];
#pragma unroll
          for (int i = 0; i < 4; ++i) offsets[i] = offset_of(row + i * down);
#pragma unroll
          for (int i = 0; i < 4; ++i)
            gpu::async_copy::start(place(row + i * down), from + offsets[i]);
        }
#pragma unroll 1
        for (; row < loaded; row += down) gpu::async_copy::start(place(row), from + offset_of(row));
#pragma unroll 1
        for (; row < rows; row += down) *place(row) = {};
      }
    } else {
#pragma unroll 1
      for (int row = threadIdx.x >> bits; row < rows; row += down) {
        const int64_t offset = row < count ? offset_of(row) : 0;
#pragma unroll 2
        for (int c = threadIdx.x & (along - 1); c < width; c += along) {
          const bool is_loaded = row < count && c < source.width;
          data[row * pitch + c] = Element(
              is_loaded ? Mma::read(source.data, dtype, offset + c * source.channel_stride) : 0.0F);
        }
      }
    }
    gpu::async_copy::commit();
  }

  /// The same for consecutive rows.
  __device__ void load(const Rows& source, DType dtype, int count, int batch, int head,
                       int row) const {
    const int64_t origin = source.offset(batch, head, row);
    load(source, dtype, count, [&](int r) { return origin + r * source.row_stride; });
  }

  Element* data;
  int rows, width, pitch;
};

/// Returns once all but the newest `PENDING` loads have arrived, and every thread has finished with
/// what it was reading.
template <int PENDING = 0>
__device__ void wait_for_tiles() {
  gpu::async_copy::wait<PENDING>();
  __syncthreads();
}

/// The epilogue: scales and writes the thread's part of the row at `offset`, from `column` on.
template <class Mma>
__device__ void write_row(const Rows& target, DType dtype, int64_t offset, int column,
                          const float (&acc)[ACC_COLUMNS / 2], int half, float factor) {
#pragma unroll
  for (int i = 0; i < ACC_COLUMNS / 2; ++i) {
    const int c = column + Fragment::column(i);
    if (Fragment::half(i) == half && c < target.width)
      Mma::write(target.data, dtype, offset + c, acc[i] * factor);
  }
}

/// The online softmax of a thread's two rows, updated a tile at a time.
struct OnlineSoftmax {
  /// Starts a row with its sink, which is -inf if there is none.
  __device__ void add_sink(int half, float sink) {
    row_max[half] = fmaxf(sink, -FLT_MAX);
    row_sum[half] = threadIdx.x % 4 == 0 ? gpu::Math<float>::exp(sink - row_max[half]) : 0;
  }

  /// Turns scores into unnormalized probabilities, and rescales `acc` to the new maximum.
  template <int COUNT>
  __device__ void update(float (&scores)[COUNT], float (&acc)[ACC_COLUMNS / 2]) {
    float correction[2] = {row_max[0], row_max[1]};
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      row_max[Fragment::half(i)] = fmaxf(row_max[Fragment::half(i)], scores[i]);
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      row_max[h] = Fragment::quad_max(row_max[h]);
      correction[h] = gpu::Math<float>::exp(correction[h] - row_max[h]);
      row_sum[h] *= correction[h];
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      scores[i] = gpu::Math<float>::exp(scores[i] - row_max[Fragment::half(i)]);
      row_sum[Fragment::half(i)] += scores[i];
    }
#pragma unroll
    for (int i = 0; i < ACC_COLUMNS / 2; ++i) acc[i] *= correction[Fragment::half(i)];
  }

  float row_max[2] = {-FLT_MAX, -FLT_MAX};  // finite, so that masked scores give 0 and not NaN
  float row_sum[2] = {0, 0};                // over the thread's own columns
};

/// The largest block for which `bytes(block_m)` of shared memory fit, or else one of no threads.
template <class Kernel, class Bytes>
gpu::BlockShape largest_block(Kernel kernel, int most_threads, Bytes bytes) {
  for (int threads = most_threads; threads >= FLBENCH_GPU_LANES; threads /= 2) {
    const gpu::BlockShape shape{dim3(threads), bytes(threads / LOGICAL_WARP * WARP_ROWS)};
    if (gpu::capacity(reinterpret_cast<const void*>(kernel), shape) > 0) return shape;
  }
  return {dim3(0)};
}

inline constexpr const char* TOO_WIDE = "these heads do not fit this card's shared memory";

}  // namespace flbench::attention
