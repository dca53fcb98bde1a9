// SPDX-License-Identifier: Apache-2.0
// The store of a warp's accumulator as 16-bit results. They wait in registers, and leave 64 columns
// at a time, so a persistent kernel can spread them over its next tile's main loop. If they were
// stored at once, every SM's would arrive together, and the tensor cores would wait for L2.
//
// stmatrix rearranges the fragments through shared memory, so that each lane stores 16 bytes.
#pragma once

#include "ops_optimized/common/gpu/tile/shared_tile.cuh"

namespace flbench::gpu::tile {

constexpr int STORE_COLUMNS = 64;

/// Each warp has its own.
struct alignas(hopper::BOX_ALIGNMENT) StoreBuffer {
  char bytes[WARP_ROWS * hopper::SWIZZLE_BYTES];
};

/// With `TRANSPOSES`, each of the accumulator's columns is part of a row in memory.
template <class T, int COLUMNS, bool TRANSPOSES>
class DeferredStore {
 public:
  /// `has_vectors` says that rows in memory start and end on 16-byte boundaries. They must if the
  /// store transposes.
  __device__ DeferredStore(StoreBuffer& buffer, int pitch, bool has_vectors)
      : buffer_(buffer.bytes), pitch_(pitch), has_vectors_(TRANSPOSES || has_vectors) {}

  /// Rounds an accumulator and holds it. What was held must have been flushed.
  __device__ void hold(const Accumulator<COLUMNS>& acc) {
#pragma unroll
    for (int i = 0; i < COLUMNS / 4; ++i)
      pairs_[i] = rounded_pair<T>(acc.values[2 * i], acc.values[2 * i + 1]);
  }

  /// Has `rows` by `columns` of it stored, from its column `first`, a multiple of STORE_COLUMNS.
  __device__ void aim(T* target, int rows, int columns, int first = 0) {
    target_ = target;
    rows_ = rows;
    columns_ = columns;
    next_ = first;
  }

  __device__ bool is_pending() const { return columns_ > 0; }

  /// Stores the next STORE_COLUMNS.
  __device__ void store_next() {
    __syncwarp();
    // Registers cannot be indexed.
    with_width<0, COLUMNS - STORE_COLUMNS, STORE_COLUMNS>(
        next_, [&](auto first) { to_buffer(pairs_ + decltype(first)::value / 4); });
    __syncwarp();
    __builtin_expect(has_vectors_, 1) ? store_vectors() : store_elements();
    target_ += TRANSPOSES ? int64_t{STORE_COLUMNS} * pitch_ : STORE_COLUMNS;
    columns_ -= STORE_COLUMNS;
    next_ += STORE_COLUMNS;
  }

  __device__ void flush() {
#pragma unroll 1
    while (is_pending()) store_next();
  }

  /// Flushes, and tells the compiler that the registers are free.
  __device__ void release() {
    flush();
#pragma unroll
    for (uint32_t& pair : pairs_) pair = 0;
  }

 private:
  static constexpr int VECTORS_IN_ROW = (TRANSPOSES ? WARP_ROWS : STORE_COLUMNS) / 8;
  static constexpr int ROWS_AT_ONCE = 32 / VECTORS_IN_ROW;

  /// The lane's index, read anew. The compiler would otherwise keep every address that follows
  /// from it in a register, all through the main loop.
  __device__ static int fresh_lane() {
    uint32_t index;
    asm volatile("mov.u32 %0, %%laneid;" : "=r"(index));
    __builtin_assume(index < 32);
    return index;
  }

  /// A vector's place in the buffer, swizzled against bank conflicts.
  __device__ char* place(int row, int vector) const {
    return buffer_ +
           (TRANSPOSES ? (row * 2 + (vector ^ row / 4 % 2)) * 16 : hopper::swizzled(row, vector));
  }

  __device__ void to_buffer(const uint32_t* pairs) const {
    const int lane = fresh_lane();
#pragma unroll
    for (int i = 0; i < STORE_COLUMNS / 4; i += 4) {
      hopper::stmatrix_at<TRANSPOSES>(TRANSPOSES
                                          ? place(4 * i + lane / 16 * 8 + lane % 8, lane / 8 % 2)
                                          : place(lane % 16, i / 2 + lane / 16),
                                      {pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]});
    }
  }

  __device__ void store_vectors() const {
    const int lane = fresh_lane();
    const int vector = lane % VECTORS_IN_ROW;
    const int rows = vector * 8 >= (TRANSPOSES ? rows_ : columns_) ? 0
                     : TRANSPOSES                                  ? columns_
                                                                   : rows_;
    T* target = target_ + int64_t{lane / VECTORS_IN_ROW} * pitch_ + vector * 8;
#pragma unroll
    for (int i = 0; i < 4; ++i, target += int64_t{ROWS_AT_ONCE} * pitch_) {
      const int row = lane / VECTORS_IN_ROW + i * ROWS_AT_ONCE;
      if (row < rows)
        *reinterpret_cast<uint4*>(target) = *reinterpret_cast<const uint4*>(place(row, vector));
    }
  }

  __device__ void store_elements() const {
    const int lane = fresh_lane();
    T* target = target_;
#pragma unroll 2
    for (int row = 0; row < min(rows_, WARP_ROWS); ++row, target += pitch_) {
#pragma unroll
      for (int column = lane; column < lane + STORE_COLUMNS; column += 32) {
        if (column < columns_)
          target[column] = reinterpret_cast<T*>(place(row, column / 8))[column % 8];
      }
    }
  }

  char* buffer_;
  int pitch_;
  bool has_vectors_;
  uint32_t pairs_[COLUMNS / 4] = {};
  T* target_ = nullptr;
  int rows_ = 0, columns_ = 0, next_ = 0;
};

}  // namespace flbench::gpu::tile
