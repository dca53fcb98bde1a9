// SPDX-License-Identifier: Apache-2.0
// Your own kernel, verified and timed beside ours and PyTorch's:
//
//   flbench run gelu --platform cpu --kernel examples/my_kernel.cpp --dtype f32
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
