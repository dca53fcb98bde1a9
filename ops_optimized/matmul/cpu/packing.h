// SPDX-License-Identifier: Apache-2.0
// Packs slices of a GEMM's operands, as fp32, in the order in which the micro-kernel reads them.
#pragma once

#include "ops_optimized/common/cpu/memory.h"
#include "ops_spec/matmul/kernel_operands.h"

namespace flbench::matmul {
inline namespace CPU_CAPABILITY {

using cpu::Vec;

/// The depth of a slice of K.
constexpr int KC = 256;
/// The micro-kernel's MR by NR accumulators take three quarters of the registers.
constexpr int MR = Vec::size() == 16 ? 12 : 6;
constexpr int NR = 2 * Vec::size();
/// Added to each pitch that is a power of two, whose rows would otherwise share a cache's sets.
constexpr int PADDING = cpu::CACHE_LINE / sizeof(float);
constexpr int LINE_PITCH = KC + PADDING;
constexpr int PANEL_PITCH = KC * NR + PADDING;

template <class In>
void widen(const In* source, int count, float* target) {
  int i = 0;
  if constexpr (sizeof(In) > 1) {
    for (; i + Vec::size() <= count; i += Vec::size()) {
      Vec values;
      if constexpr (std::is_same_v<In, float>) {
        values = Vec::loadu(source + i);
      } else {
        at::vec::load_to_float(source + i, values);
      }
      values.store(target + i);
    }
  }
  for (; i < count; ++i) target[i] = float(source[i]);
}

/// Packs rows of a or columns of b, K-major and LINE_PITCH apart. Those past `lines` are zero.
template <class In>
void pack_lines(const Factor& operand, const In* origin, int lines, int padded_lines, int depth,
                float* target) {
  if (operand.k_stride == 1) {
    for (int i = 0; i < lines; ++i)
      widen(origin + i * operand.line_stride, depth, target + i * LINE_PITCH);
  } else {
    for (int k = 0; k < depth; ++k, origin += operand.k_stride) {
      for (int i = 0; i < lines; ++i)
        target[i * LINE_PITCH + k] = float(origin[i * operand.line_stride]);
    }
  }
  std::fill(target + lines * LINE_PITCH, target + padded_lines * LINE_PITCH, 0.0F);
}

/// Packs b into panels of NR columns, k after k. `lines` is scratch for one in pack_lines()'s form.
template <class In>
void pack_panels(const Factor& operand, const In* origin, int columns, int depth, float* lines,
                 float* panels) {
  const int whole = operand.line_stride == 1 ? columns / NR : 0;
  for (int k = 0; k < depth; ++k) {
    for (int i = 0; i < whole; ++i) {
      const In* source = origin + k * operand.k_stride + i * NR;
      __builtin_prefetch(source + 4 * operand.k_stride);
      widen(source, NR, panels + i * PANEL_PITCH + k * NR);
    }
  }
  for (int first = whole * NR; first < columns; first += NR) {
    pack_lines(operand, origin + first * operand.line_stride, std::min(NR, columns - first), NR,
               depth, lines);
    float* panel = panels + first / NR * PANEL_PITCH;
    for (int k = 0; k < depth; k += Vec::size()) {
      for (int i = 0; i < NR; i += Vec::size()) {
        at::vec::transpose_mxn<float, Vec::size(), Vec::size()>(lines + i * LINE_PITCH + k,
                                                                LINE_PITCH, panel + k * NR + i, NR);
      }
    }
  }
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::matmul
