// SPDX-License-Identifier: Apache-2.0
// Softmax on a CPU. The bound is memory bandwidth, provided that the arithmetic keeps up. Against
// the baseline: SIMD, each exponential taken once and kept in cache, a prefetch of the next row,
// and non-temporal stores when the operands overflow the cache.
#include "ops_optimized/common/cpu/rows.h"
#include "ops_optimized/softmax/softmax_math.h"

namespace flbench::softmax {
namespace {

using cpu::Floats;

template <class Math>
struct Forward : OfLogits {
  static constexpr bool KEEPS_VALUES = true;

  template <class Row>
  void operator()(Row& row) const {
    Floats row_max = -INFINITY;
    row.each([&](const auto& at) {
      at.kept() = at.in(0);
      row_max = Math::max(row_max, at.kept());
    });
    row_max = row.max(row_max);
    Floats total = 0;
    row.each_ahead([&](const auto& at) {
      at.kept() = Math::exp(at.kept() - row_max);
      total = total + at.kept();
    });
    const Floats scale = Math::reciprocal(row.sum(total));
    row.write([&](auto& at) { at.put(0, at.kept() * scale); });
  }
};

FLBENCH_CPU_KERNEL("softmax", cpu::rows<Forward>);
FLBENCH_CPU_KERNEL("softmax_backward", cpu::rows<Backward>);

}  // namespace
}  // namespace flbench::softmax
