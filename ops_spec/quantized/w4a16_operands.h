// SPDX-License-Identifier: Apache-2.0
// A linear layer with 4-bit weights, as its kernels see it.
//
//   inputs    x [m, k], where k is a multiple of 8; int32 codes [tiles, chunks, 8, 32, 4]; scales
//             [tiles, groups, 128] of x's type; uint8 zero points in that shape, or nothing for 8;
//             a bias [n], or nothing. All are contiguous, and aligned to 16 bytes
//   output    [m, n], contiguous
//   scalars   the base-2 logarithm of a group's size, which is 5 or more; whether the codes are
//   e2m1
//
// A weight is (code - zero point) * scale, or the code's e2m1 value times the scale. A tile is 128
// of the weight's n rows, and a chunk is 64 of its k columns. Both are padded.
//
// The codes are in the order of the tensor cores' A fragments, so that a thread's 16 bytes are its
// operand for a chunk. The last three indices are a warp of 16 rows, its lane, and a k-step of 16
// columns. Nibbles i and i + 4 of a word are the two halves of the fragment's register i.
#pragma once

#include "flbench/kernel.h"

namespace flbench::quantized {

constexpr int TILE_ROWS = 128;
constexpr int CHUNK_COLUMNS = 64;
constexpr int CHUNK_WORDS = TILE_ROWS * CHUNK_COLUMNS / 8;
constexpr int MIDDLE_CODE = 8;

/// 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and then their negatives.
FLBENCH_HOST_DEVICE inline float from_e2m1(unsigned code) {
  const float size = static_cast<float>(0xc8643210U >> code % 8 * 4 & 0xfU) / 2;
  return code < 8 ? size : -size;
}

template <class T>
struct W4a16 {
  explicit W4a16(const KernelCall& call)
      : x(call.inputs[0].as<T>()),
        codes(call.inputs[1].as<uint32_t>()),
        scales(call.inputs[2].as<T>()),
        zeros(call.inputs[3].as<uint8_t>()),
        bias(call.inputs[4].as<T>()),
        out(call.outputs[0].as<T>()),
        m(static_cast<int>(call.inputs[0].sizes[0])),
        n(static_cast<int>(call.outputs[0].sizes[1])),
        k(static_cast<int>(call.inputs[0].sizes[1])),
        chunks(static_cast<int>(call.inputs[1].sizes[1])),
        groups(static_cast<int>(call.inputs[2].sizes[1])),
        group_shift(static_cast<int>(call.scalars[0].integer)),
        is_e2m1(call.scalars[1].integer != 0) {}

  FLBENCH_HOST_DEVICE unsigned code(unsigned row, unsigned column) const {
    const int64_t chunk = int64_t{row / TILE_ROWS} * chunks + column / CHUNK_COLUMNS;
    const unsigned lane = row % 8 * 4 + column % 8 / 2;
    const uint32_t word =
        codes[chunk * CHUNK_WORDS + (row % TILE_ROWS / 16 * 32 + lane) * 4 + column % 64 / 16];
    return word >> 4 * (row % 16 / 8 + column % 16 / 8 * 2 + column % 2 * 4) & 0xfU;
  }

  FLBENCH_HOST_DEVICE float weight(int row, int column) const {
    const int64_t at =
        (int64_t{row / TILE_ROWS} * groups + (column >> group_shift)) * TILE_ROWS + row % TILE_ROWS;
    const unsigned own = code(row, column);
    const int zero = zeros == nullptr ? MIDDLE_CODE : zeros[at];
    return (is_e2m1 ? from_e2m1(own) : static_cast<float>(static_cast<int>(own) - zero)) *
           float(scales[at]);
  }

  const T* x;
  const uint32_t* codes;
  const T* scales;
  const uint8_t* zeros;
  const T* bias;
  T* out;
  int m, n, k;
  int chunks, groups, group_shift;
  bool is_e2m1;
};

}  // namespace flbench::quantized
