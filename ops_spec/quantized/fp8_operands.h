// SPDX-License-Identifier: Apache-2.0
// Block-scaled fp8, as kernels see it. A value is its e4m3 code times the f32 scale of its block. A
// block is 128 columns of 1 or 128 rows, and the last ones may be partial.
//
// quantize_fp8, rms_norm_quantize_fp8 and swiglu_quantize_fp8
//   inputs    x [matrices, rows, width], contiguous along a row; then the norm's weight [width], or
//             swiglu's `up` in the form of x, or nothing
//   outputs   the codes, in that shape, and the scales [matrices, row blocks, column blocks]. Both
//             are contiguous
//   scalars   a block's rows; whether each scale is a power of two; the norm's epsilon
//
// blockwise_scaled_mm
//   inputs    a [m, k] and the weight [groups, n, k], contiguous and aligned to 16 bytes, where k
//   is
//             a multiple of 16; a's scales [m, column blocks], with any strides; the weight's
//             scales [groups, row blocks, column blocks], contiguous; a bias [groups, n] of the
//             output's type, or nothing; int32 ends [groups], or nothing for one group
//   output    [m, n], contiguous. Group g has the rows from ends[g - 1] to ends[g], and the rows
//             after the last get zeros
#pragma once

#include <cmath>
#include <cstring>

#include "flbench/kernel.h"

namespace flbench::quantized {

constexpr int BLOCK = 128;
constexpr float E4M3_MAX = 448;

FLBENCH_HOST_DEVICE constexpr int64_t blocks_in(int64_t count, int64_t size = BLOCK) {
  return (count + size - 1) / size;
}

template <class To, class From>
FLBENCH_HOST_DEVICE To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(to));
  return to;
}

FLBENCH_HOST_DEVICE inline float from_e4m3(uint8_t code) {
  const uint32_t size = code & 0x7fU;
  const float value = size == 0x7f ? NAN
                      : size < 8   ? static_cast<float>(size) * 0x1p-9F
                                   : same_bits<float>((size << 20U) + (120U << 23U));
  return code == size ? value : -value;
}

/// Rounds to nearest, ties to even, and saturates.
FLBENCH_HOST_DEVICE inline uint8_t to_e4m3(float value) {
  const auto bits = same_bits<uint32_t>(value);
  const uint32_t size = bits & 0x7fffffffU;
  const uint32_t normal = (size - (120U << 23U) + 0x7ffffU + (size >> 20U & 1U)) >> 20U;
  // Adding 2^14 leaves the multiples of 2^-9 in the last bits.
  const uint32_t subnormal = same_bits<uint32_t>(fabsf(value) + 0x1p14F) & 0xfU;
  const uint32_t code = size > 0x7f800000U       ? 0x7f
                        : fabsf(value) < 0x1p-6F ? subnormal
                        : normal < 0x7e          ? normal
                                                 : 0x7e;
  return static_cast<uint8_t>(code | (bits >> 24U & 0x80U));
}

/// A size whose integer order is that of the floats, with NaN above all.
FLBENCH_HOST_DEVICE inline uint32_t size_bits(float value) {
  return same_bits<uint32_t>(value) & 0x7fffffffU;
}

enum class Source { Plain, RmsNorm, Swiglu };

template <class T>
struct Quantization {
  explicit Quantization(const KernelCall& call)
      : x(call.inputs[0].as<T>()),
        other(call.inputs[1].as<T>()),
        matrices(call.inputs[0].sizes[0]),
        rows(call.inputs[0].sizes[1]),
        width(call.inputs[0].sizes[2]),
        matrix_stride(call.inputs[0].strides[0]),
        row_stride(call.inputs[0].strides[1]),
        other_stride(call.inputs[1].rank == 3 ? call.inputs[1].strides[1] : 0),
        block_rows(static_cast<int>(call.scalars[0].integer)),
        is_power_of_two(call.scalars[1].integer != 0),
        epsilon(static_cast<float>(call.scalars[2].real)),
        codes(call.outputs[0].as<uint8_t>()),
        scales(call.outputs[1].as<float>()) {}

  /// Of a block whose largest size is this. It is never 0, and is not finite if that is not.
  FLBENCH_HOST_DEVICE float scale_for(float largest) const {
    constexpr float LEAST = 0x1p-100F;
    const float scale = (largest < LEAST ? LEAST : largest) * (1 / E4M3_MAX);
    if (!is_power_of_two || !(scale < INFINITY)) return scale;
    // The product above may have been rounded up past a power of two.
    return same_bits<float>((same_bits<uint32_t>(scale) + 0x7ffffeU) & 0x7f800000U);
  }

  const T* x;
  const T* other;  ///< The weight or `up`. With those, and with blocks of 1 row, there is 1 matrix.
  int64_t matrices, rows, width;
  int64_t matrix_stride, row_stride, other_stride;
  int block_rows;
  bool is_power_of_two;
  float epsilon;
  uint8_t* codes;
  float* scales;
};

struct BlockwiseGemm {
  explicit BlockwiseGemm(const KernelCall& call)
      : a(call.inputs[0].as<uint8_t>()),
        weight(call.inputs[1].as<uint8_t>()),
        a_scales(call.inputs[2].as<float>()),
        weight_scales(call.inputs[3].as<float>()),
        bias(call.inputs[4].data),
        ends(call.inputs[5].as<int32_t>()),
        out(call.outputs[0].data),
        m(static_cast<int>(call.inputs[0].sizes[0])),
        n(static_cast<int>(call.inputs[1].sizes[1])),
        k(static_cast<int>(call.inputs[1].sizes[2])),
        groups(static_cast<int>(call.inputs[1].sizes[0])),
        scale_row_stride(call.inputs[2].strides[0]),
        scale_block_stride(call.inputs[2].strides[1]) {}

  /// `groups` for a row after the last end.
  FLBENCH_HOST_DEVICE int group_of(int64_t row) const {
    int group = 0;
    while (ends != nullptr && group < groups && ends[group] <= row) ++group;
    return group;
  }

  FLBENCH_HOST_DEVICE float a_scale(int64_t row, int64_t block) const {
    return a_scales[row * scale_row_stride + block * scale_block_stride];
  }

  /// One for each block of k.
  FLBENCH_HOST_DEVICE const float* scales_of_column(int group, int64_t column) const {
    return weight_scales + (group * blocks_in(n) + column / BLOCK) * blocks_in(k);
  }

  FLBENCH_HOST_DEVICE const uint8_t* weight_row(int group, int64_t column) const {
    return weight + (int64_t{group} * n + column) * k;
  }

  template <class T>
  FLBENCH_HOST_DEVICE float bias_of(int group, int64_t column) const {
    return bias == nullptr ? 0 : float(static_cast<const T*>(bias)[int64_t{group} * n + column]);
  }

  const uint8_t *a, *weight;
  const float *a_scales, *weight_scales;
  const void* bias;
  const int32_t* ends;
  void* out;
  int m, n, k, groups;
  int64_t scale_row_stride, scale_block_stride;
};

}  // namespace flbench::quantized
