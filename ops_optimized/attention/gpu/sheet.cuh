// SPDX-License-Identifier: Apache-2.0
// What the general kernels are made of. A block keeps some rows of one operand in shared memory, 16
// for each 32 threads, while sheets of another's rows stream past. An Engine does the arithmetic:
//
//   Element, STREAMED              a sheet's type, and the rows of a streamed one
//   read(data, dtype, at), write(data, dtype, at, value)
//   dots(sums, kept, streamed)     each of the thread's rows with each streamed row
//   add(sums, weights, streamed)   adds the streamed rows, weighted
//
// Sums lie as the tensor cores leave them: see Fragment.
#pragma once

#include <cfloat>

#include "ops_optimized/attention/gpu/kernels.cuh"
#include "ops_optimized/common/gpu/async_copy.cuh"
#include "ops_optimized/common/gpu/launch.cuh"
#include "ops_optimized/common/gpu/math.cuh"

namespace flbench::attention {

/// Threads that share 16 rows, whatever the size of a warp.
constexpr int CREW = 32;
constexpr int CREW_ROWS = 16;
constexpr int MAX_THREADS = 4 * CREW;
/// Of results, for one block. Wider heads take two blocks, since registers would not hold them.
constexpr int COLUMNS = 128;

/// Where a thread's sums[i] lies among its block's.
struct Fragment {
  /// Which of the thread's two rows.
  __device__ static constexpr int half(int i) { return i / 2 % 2; }
  __device__ static int row(int half) {
    return threadIdx.x / CREW * CREW_ROWS + threadIdx.x % CREW / 4 + 8 * half;
  }
  __device__ static int column(int i) { return i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2; }

  /// From another of the four threads that share these rows.
  __device__ static float from_peer(float value, int distance) {
    return __shfl_xor_sync(~decltype(__activemask()){}, value, distance);
  }
  __device__ static float row_max(float value) {
    value = fmaxf(value, from_peer(value, 1));
    return fmaxf(value, from_peer(value, 2));
  }
  __device__ static float row_sum(float value) {
    value += from_peer(value, 1);
    return value + from_peer(value, 2);
  }
};

__device__ inline int kept_rows() {
  return blockDim.x / CREW * CREW_ROWS;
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

/// Rows in shared memory, with zeros up to a multiple of 16 channels. 16 more bytes in each spread
/// the rows over the banks.
template <class Engine>
struct Sheet {
  using Element = typename Engine::Element;
  static constexpr int RUN = 16 / sizeof(Element);

  __host__ __device__ static int padded(int channels) { return tiles_in(channels, 16) * 16; }
  __host__ __device__ static int bytes(int rows, int channels) {
    return rows * (padded(channels) + RUN) * sizeof(Element);
  }

  /// The first after so many of the block's bytes.
  __device__ static Sheet first(int rows, int channels, int skipped = 0) {
    return {reinterpret_cast<Element*>(gpu::dynamic_memory() + skipped / 16), rows,
            padded(channels), padded(channels) + RUN};
  }
  __device__ Sheet next(int next_rows, int channels) const {
    return {data + rows * pitch, next_rows, padded(channels), padded(channels) + RUN};
  }

  /// The COLUMNS that begin at `column`.
  __device__ Sheet part(int column) const {
    return {data + column, rows, min(width - column, COLUMNS), pitch};
  }

  /// Starts to bring `count` rows, each from `offset_of(row)` in `source`, and clears the rest.
  template <class Offset>
  __device__ void load(const Rows& source, DType dtype, int count, Offset offset_of) const {
    const int bits = width < 16 * RUN ? 3 : 4;
    const int along = 1 << bits;  // threads on a row
    const int down = blockDim.x >> bits;
    if (source.is_aligned && (sizeof(Element) == 2 || dtype == DType::F32)) {
#pragma unroll 1
      for (int c = (threadIdx.x & (along - 1)) * RUN; c < width; c += along * RUN) {
        const Element* from = static_cast<const Element*>(source.data) + c;
        const int held = c < source.width ? min(count, rows) : 0;
        int row = threadIdx.x >> bits;
        const auto place = [&](int r) { return reinterpret_cast<uint4*>(data + r * pitch + c); };
#pragma unroll 1
        for (; row + 3 * down < held; row += 4 * down) {
          int64_t offsets[4];
#pragma unroll
          for (int i = 0; i < 4; ++i) offsets[i] = offset_of(row + i * down);
#pragma unroll
          for (int i = 0; i < 4; ++i)
            gpu::async_copy::start(place(row + i * down), from + offsets[i]);
        }
#pragma unroll 1
        for (; row < held; row += down) gpu::async_copy::start(place(row), from + offset_of(row));
#pragma unroll 1
        for (; row < rows; row += down) *place(row) = {};
      }
    } else {
#pragma unroll 1
      for (int row = threadIdx.x >> bits; row < rows; row += down) {
        const int64_t offset = row < count ? offset_of(row) : 0;
#pragma unroll 2
        for (int c = threadIdx.x & (along - 1); c < width; c += along) {
          const bool is_held = row < count && c < source.width;
          data[row * pitch + c] =
              Element(is_held ? Engine::read(source.data, dtype, offset + c * source.channel_stride)
                              : 0.0F);
        }
      }
    }
    gpu::async_copy::commit();
  }

  /// The same, of consecutive rows.
  __device__ void load(const Rows& source, DType dtype, int count, int batch, int head,
                       int row) const {
    const int64_t corner = source.offset(batch, head, row);
    load(source, dtype, count, [&](int r) { return corner + r * source.row_stride; });
  }

  Element* data;
  int rows, width, pitch;
};

/// Returns once all but the newest `PENDING` loads have arrived, and every thread has finished with
/// what it was reading.
template <int PENDING = 0>
__device__ void await_sheets() {
  gpu::async_copy::wait<PENDING>();
  __syncthreads();
}

/// Writes the thread's part of a row of results, which begins at `offset`, from `column` on.
template <class Engine>
__device__ void write_row(const Rows& target, DType dtype, int64_t offset, int column,
                          const float (&sums)[COLUMNS / 2], int half, float factor) {
#pragma unroll
  for (int i = 0; i < COLUMNS / 2; ++i) {
    const int c = column + Fragment::column(i);
    if (Fragment::half(i) == half && c < target.width)
      Engine::write(target.data, dtype, offset + c, sums[i] * factor);
  }
}

/// The softmax of a thread's two rows, taken a sheet at a time.
struct RunningSoftmax {
  /// Turns scores into weights, and rescales the sums of the earlier ones to suit.
  template <int COUNT>
  __device__ void advance(float (&scores)[COUNT], float (&sums)[COLUMNS / 2]) {
    float before[2] = {peak[0], peak[1]};
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
      peak[Fragment::half(i)] = fmaxf(peak[Fragment::half(i)], scores[i]);
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      peak[h] = Fragment::row_max(peak[h]);
      before[h] = gpu::Math<float>::exp(before[h] - peak[h]);
      total[h] *= before[h];
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
      scores[i] = gpu::Math<float>::exp(scores[i] - peak[Fragment::half(i)]);
      total[Fragment::half(i)] += scores[i];
    }
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; ++i) sums[i] *= before[Fragment::half(i)];
  }

  float peak[2] = {-FLT_MAX, -FLT_MAX};  // finite, so that hidden scores give 0 and not NaN
  float total[2] = {0, 0};               // the thread's share
};

/// The most threads for which `bytes(kept rows)` of shared memory fit; none if the fewest do not.
template <class Kernel, class Bytes>
gpu::BlockShape largest_block(Kernel kernel, int most_threads, Bytes bytes) {
  for (int threads = most_threads; threads >= FLBENCH_GPU_LANES; threads /= 2) {
    const gpu::BlockShape shape{dim3(threads), bytes(threads / CREW * CREW_ROWS)};
    if (gpu::capacity(reinterpret_cast<const void*>(kernel), shape) > 0) return shape;
  }
  return {dim3(0)};
}

inline constexpr const char* TOO_WIDE = "these heads do not fit this card's shared memory";

}  // namespace flbench::attention
