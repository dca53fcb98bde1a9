// SPDX-License-Identifier: Apache-2.0
// One tile of a GEMM with so few rows that packing b would cost more than multiplying it.
#pragma once

#include "ops_optimized/common/cpu/gemm.h"
#include "ops_optimized/matmul/cpu/macro_kernel.h"

namespace flbench::matmul {
inline namespace CPU_CAPABILITY {

/// True for a linear layer in decoding: a few rows, and both operands K-major.
template <class In>
bool is_skinny(const Product& p) {
  return sizeof(In) > 1 && p.m <= 4 && p.a.k_stride == 1 && p.b.k_stride == 1 &&
         (!p.is_gated() || p.up.k_stride == 1);
}

template <class In>
float dot(const In* a, const In* b, int64_t count) {
  using Math = cpu::Math<float>;
  cpu::Floats sum(0);
  int64_t k = 0;
  for (; k + cpu::Floats::SIZE <= count; k += cpu::Floats::SIZE) {
    cpu::prefetch(b + k);
    sum = Math::fma(cpu::load(a + k), cpu::load(b + k), sum);
  }
  if (k < count)
    sum = Math::fma(cpu::load_some(a + k, count - k, 1, 0), cpu::load_some(b + k, count - k, 1, 0),
                    sum);
  return cpu::sum_of(sum);
}

template <class In>
[[gnu::flatten]] void skinny_gemm([[maybe_unused]] const Block& block) {
  if constexpr (sizeof(In) > 1) {
    for (int c = 0; c < block.columns; ++c) {
      for (int r = 0; r < block.rows; ++r) {
        block.acc[r * ACC_PITCH + c] =
            dot(block.a.at<In>(block.tile.batch, block.tile.row + r, 0),
                block.b.at<In>(block.tile.group, block.tile.column + c, 0), block.k);
      }
    }
  }
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::matmul
