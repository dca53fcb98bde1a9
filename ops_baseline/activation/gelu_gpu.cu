// SPDX-License-Identifier: Apache-2.0
// GELU with one thread per element.
#include "flbench/gpu_kernel.cuh"
#include "ops_baseline/activation/gelu_formula.h"

namespace flbench::baseline {
namespace {

constexpr int THREADS = 256;

template <class T>
__global__ void gelu_per_element(TensorView x, TensorView y, int64_t count, bool use_tanh) {
  const int64_t i = int64_t{blockIdx.x} * THREADS + threadIdx.x;
  if (i < count) y.as<T>()[y.offset(i)] = T(gelu_value(float(x.as<T>()[x.offset(i)]), use_tanh));
}

template <class T>
__global__ void gelu_backward_per_element(TensorView dy, TensorView x, TensorView dx, int64_t count,
                                          bool use_tanh) {
  const int64_t i = int64_t{blockIdx.x} * THREADS + threadIdx.x;
  if (i >= count) return;
  const float slope = gelu_slope(float(x.as<T>()[x.offset(i)]), use_tanh);
  dx.as<T>()[dx.offset(i)] = T(float(dy.as<T>()[dy.offset(i)]) * slope);
}

KernelResult forward(const KernelCall& call) {
  return gpu::dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const int64_t count = call.outputs[0].numel();
    return gpu::launch(call, "thread_per_element", gelu_per_element<T>,
                       gpu::ceil_div(count, THREADS), THREADS, call.inputs[0], call.outputs[0],
                       count, call.scalars[0].integer != 0);
  });
}

KernelResult backward(const KernelCall& call) {
  return gpu::dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const int64_t count = call.outputs[0].numel();
    return gpu::launch(call, "thread_per_element", gelu_backward_per_element<T>,
                       gpu::ceil_div(count, THREADS), THREADS, call.inputs[0], call.inputs[1],
                       call.outputs[0], count, call.scalars[0].integer != 0);
  });
}

FLBENCH_KERNEL("gelu", FLBENCH_GPU_PLATFORM, "baseline", forward);
FLBENCH_KERNEL("gelu_backward", FLBENCH_GPU_PLATFORM, "baseline", backward);

}  // namespace
}  // namespace flbench::baseline
