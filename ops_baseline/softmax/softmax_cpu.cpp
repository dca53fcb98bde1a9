// SPDX-License-Identifier: Apache-2.0
// Softmax as three scalar passes over each row (maximum, sum, divide), rows shared among threads.
#include <cmath>

#include "ops_baseline/common/cpu.h"

namespace flbench::baseline {
namespace {

/// Runs `body(first, last, step)` over the element offsets of each row of [outer, width, inner].
template <class Body>
void for_each_row(const TensorView& shape, Body body) {
  const int64_t width = shape.sizes[1];
  const int64_t inner = shape.sizes[2];
  parallel_each(shape.sizes[0] * inner, width, [&](int64_t row) {
    const int64_t first = row / inner * width * inner + row % inner;
    body(first, first + width * inner, inner);
  });
}

KernelResult forward(const KernelCall& call) {
  return dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const T* x = call.inputs[0].as<T>();
    T* y = call.outputs[0].as<T>();
    for_each_row(call.outputs[0], [&](int64_t first, int64_t last, int64_t step) {
      float row_max = -INFINITY;
      for (int64_t i = first; i < last; i += step) row_max = std::max<float>(row_max, x[i]);
      double total = 0;  // one fp32 running sum loses digits on long rows
      for (int64_t i = first; i < last; i += step) total += std::exp(x[i] - row_max);
      const auto divisor = static_cast<float>(total);
      for (int64_t i = first; i < last; i += step) y[i] = std::exp(x[i] - row_max) / divisor;
    });
    return ran("three_scalar_passes");
  });
}

KernelResult backward(const KernelCall& call) {
  return dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const T* dy = call.inputs[0].as<T>();
    const T* y = call.inputs[1].as<T>();
    T* dx = call.outputs[0].as<T>();
    for_each_row(call.outputs[0], [&](int64_t first, int64_t last, int64_t step) {
      double total = 0;
      for (int64_t i = first; i < last; i += step) total += static_cast<float>(dy[i]) * y[i];
      const auto dot = static_cast<float>(total);
      for (int64_t i = first; i < last; i += step) dx[i] = (dy[i] - dot) * y[i];
    });
    return ran("two_scalar_passes");
  });
}

FLBENCH_KERNEL("softmax", "cpu", "baseline", forward);
FLBENCH_KERNEL("softmax_backward", "cpu", "baseline", backward);

}  // namespace
}  // namespace flbench::baseline
