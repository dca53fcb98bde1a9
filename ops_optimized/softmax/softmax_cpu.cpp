// SPDX-License-Identifier: Apache-2.0
// Softmax on a CPU. The bound is memory, provided that it never waits for the arithmetic. Against
// the baseline: vectors in place of scalars, each exponential taken once and kept in cache, the
// next row fetched meanwhile, and stores that bypass the cache when the operands overflow it.
#include <cmath>

#include "ops_optimized/common/cpu/rows.h"

namespace flbench::softmax {
namespace {

using cpu::Floats;

template <class Math>
struct Forward {
  static constexpr int INPUTS = 1;
  static constexpr float PADDING = -INFINITY;

  template <class Row>
  void operator()(const Row& row) const {
    Floats peak = -INFINITY;
    row.each([&](const auto& in, Floats& kept) {
      kept = in[0];
      peak = Math::max(peak, kept);
    });
    peak = row.max(peak);
    Floats total = 0;
    row.each_ahead([&](const auto& /*in*/, Floats& kept) {
      kept = Math::exp(kept - peak);
      total = total + kept;
    });
    const Floats scale = Math::reciprocal(row.sum(total));
    row.write([&](const auto& /*in*/, const Floats& kept) { return kept * scale; });
  }
};

template <class Math>
struct Backward {
  static constexpr int INPUTS = 2;  // dy, y
  static constexpr float PADDING = 0;

  template <class Row>
  void operator()(const Row& row) const {
    Floats dot = 0;
    row.each_ahead([&](const auto& in, Floats& /*kept*/) { dot = Math::fma(in[0], in[1], dot); });
    dot = row.sum(dot);
    row.write([&](const auto& in, const Floats& /*kept*/) { return (in[0] - dot) * in[1]; });
  }
};

FLBENCH_CPU_KERNEL("softmax", cpu::rows<Forward>);
FLBENCH_CPU_KERNEL("softmax_backward", cpu::rows<Backward>);

}  // namespace
}  // namespace flbench::softmax
