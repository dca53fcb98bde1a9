// SPDX-License-Identifier: Apache-2.0
// solve_tril on a CPU, by forward substitution. The baseline takes a column at a time, in scalars.
// Here a row of the inverse is a SIMD sum of earlier rows, which skips the registers above the
// diagonal.
#include "ops_optimized/linear_attention/cpu/matrix.h"
#include "ops_spec/linear_attention/kernel_operands.h"

namespace flbench::linear_attention {
inline namespace CPU_CAPABILITY {
namespace {

template <int SIZE>
void invert(const KernelCall& call, Span rows, int64_t head) {
  constexpr int LANES = Vec::size();
  const TensorView& a = call.inputs[0];
  Vec inverse[SIZE][SIZE / LANES];
  for (int i = 0; i < rows.count; ++i) {
    const int64_t at = ((rows.first + i) * a.sizes[2] + head) * SIZE;
    float weights[SIZE];
    read_floats(a.data, a.dtype, at, std::min(SIZE, (i + 31) / 32 * 32), weights);
    Vec row[SIZE / LANES];
    std::ranges::fill(row, Vec(0));
#pragma GCC unroll 8
    for (int part = 0; part < SIZE / LANES; ++part) {
      for (int j = part * LANES; j < std::min(i, (part + 1) * LANES); ++j) {
#pragma GCC unroll 8
        for (int r = 0; r <= part; ++r) row[r] -= Vec(weights[j]) * inverse[j][r];
      }
    }
    std::ranges::copy(row, inverse[i]);
    auto* own = reinterpret_cast<float*>(inverse[i]);
    own[i] = 1;
    write_floats(call.outputs[0].data, call.outputs[0].dtype, at, SIZE, own);
  }
}

KernelResult solve_tril(const KernelCall& call) {
  const Packing packing = packing_of(call.inputs[0], call.inputs[1]);
  const int64_t heads = call.inputs[0].sizes[2];
  const auto size = static_cast<int>(call.inputs[0].sizes[3]);
  const auto kernel = size == 16 ? invert<16> : size == 32 ? invert<32> : invert<64>;
  at::parallel_for(0, packing.slots(size) * heads, cpu::rows_worth_a_thread(size * size),
                   [&](int64_t begin, int64_t end) {
                     const FlushSubnormals flushed;
                     for (int64_t i = begin; i < end; ++i)
                       kernel(call, packing.chunk_in(i / heads, size), i % heads);
                   });
  return ran("rows_substituted_" FLBENCH_ISA);
}

FLBENCH_CPU_KERNEL("solve_tril", solve_tril);

}  // namespace
}  // namespace CPU_CAPABILITY
}  // namespace flbench::linear_attention
