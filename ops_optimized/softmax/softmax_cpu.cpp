// SPDX-License-Identifier: Apache-2.0
// Softmax on a CPU. The bound is memory, provided that it never waits for the arithmetic. Against
// the baseline: vectors in place of scalars, each exponential taken once and kept in cache, the
// next row fetched meanwhile, and stores that bypass the cache when the operands overflow it.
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
    Floats peak = -INFINITY;
    row.each([&](const auto& at) {
      at.kept() = at.in(0);
      peak = Math::max(peak, at.kept());
    });
    peak = row.max(peak);
    Floats total = 0;
    row.each_ahead([&](const auto& at) {
      at.kept() = Math::exp(at.kept() - peak);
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
