// SPDX-License-Identifier: Apache-2.0
// GELU one element at a time, on all threads.
#include "ops_baseline/activation/gelu_formula.h"
#include "ops_baseline/common/cpu.h"

namespace flbench::baseline {
namespace {

KernelResult forward(const KernelCall& call) {
  return dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const TensorView& x = call.inputs[0];
    const TensorView& y = call.outputs[0];
    const bool use_tanh = call.scalars[0].integer != 0;
    parallel_each(y.numel(), 1, [&](int64_t i) {
      y.as<T>()[y.offset(i)] = gelu_value(x.as<T>()[x.offset(i)], use_tanh);
    });
    return ran("scalar_loop");
  });
}

KernelResult backward(const KernelCall& call) {
  return dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const TensorView& dy = call.inputs[0];
    const TensorView& x = call.inputs[1];
    const TensorView& dx = call.outputs[0];
    const bool use_tanh = call.scalars[0].integer != 0;
    parallel_each(dx.numel(), 1, [&](int64_t i) {
      const float grad = dy.as<T>()[dy.offset(i)];
      dx.as<T>()[dx.offset(i)] = grad * gelu_slope(x.as<T>()[x.offset(i)], use_tanh);
    });
    return ran("scalar_loop");
  });
}

FLBENCH_KERNEL("gelu", "cpu", "baseline", forward);
FLBENCH_KERNEL("gelu_backward", "cpu", "baseline", backward);

}  // namespace
}  // namespace flbench::baseline
