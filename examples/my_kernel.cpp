// SPDX-License-Identifier: Apache-2.0
// Your own kernel, verified and timed beside ours and PyTorch's:
//
//   c++ -O2 -shared -fPIC -Ibuild/include examples/my_kernel.cpp -o my_kernel.so
//   build/bin/flbench run gelu --platform cpu --plugin my_kernel.so --dtype f32 --pass forward
#include <cmath>

#include "flbench/kernel.h"

namespace {

flbench::KernelResult my_gelu(const flbench::KernelCall& call) {
  if (!call.has_dtype(flbench::DType::F32)) return flbench::declined("needs f32");
  if (!call.is_contiguous()) return flbench::declined("needs contiguous operands");
  if (call.scalars[0].integer != 0) return flbench::declined("has no tanh form");

  const float* x = call.inputs[0].as<float>();
  float* y = call.outputs[0].as<float>();
  const int64_t count = call.outputs[0].numel();
  for (int64_t i = 0; i < count; ++i) y[i] = 0.5F * x[i] * std::erfc(x[i] * -0.70710678F);
  return flbench::ran("my_gelu");
}

FLBENCH_KERNEL("gelu", "cpu", "mine", my_gelu);

}  // namespace
