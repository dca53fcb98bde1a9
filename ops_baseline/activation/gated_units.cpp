// SPDX-License-Identifier: Apache-2.0
// SwiGLU and GeGLU one element at a time.
#include "ops_baseline/activation/gelu_formula.h"
#include "ops_baseline/activation/silu_formula.h"
#include "ops_baseline/common/baseline.h"

namespace flbench::baseline {
namespace {

/// geglu's kernels get a scalar, and swiglu's none.
struct Activation {
  explicit Activation(const KernelCall& call)
      : is_gelu(call.scalar_count > 0), use_tanh(is_gelu && call.scalars[0].integer != 0) {}

  FLBENCH_ON_DEVICE float value(float x) const {
    return is_gelu ? gelu_value(x, use_tanh) : silu_value(x);
  }
  FLBENCH_ON_DEVICE float slope(float x) const {
    return is_gelu ? gelu_slope(x, use_tanh) : silu_slope(x);
  }

  bool is_gelu, use_tanh;
};

template <class T>
struct Gated {
  static KernelResult run(const KernelCall& call) {
    const Activation activation(call);
    const TensorView gate = call.inputs[0];
    const TensorView up = call.inputs[1];
    const TensorView y = call.outputs[0];
    return each_element(call, y.numel(), [=] FLBENCH_ON_DEVICE(int64_t i) {
      write<T>(y, i, activation.value(read<T>(gate, i)) * read<T>(up, i));
    });
  }
};

template <class T>
struct GatedBackward {
  static KernelResult run(const KernelCall& call) {
    const Activation activation(call);
    const TensorView dy = call.inputs[0];
    const TensorView gate = call.inputs[1];
    const TensorView up = call.inputs[2];
    const TensorView dgate = call.outputs[0];
    const TensorView dup = call.outputs[1];
    return each_element(call, dup.numel(), [=] FLBENCH_ON_DEVICE(int64_t i) {
      const float grad = read<T>(dy, i);
      const float x = read<T>(gate, i);
      write<T>(dgate, i, grad * read<T>(up, i) * activation.slope(x));
      write<T>(dup, i, grad * activation.value(x));
    });
  }
};

FLBENCH_BASELINE("swiglu", Gated, inputs[0]);
FLBENCH_BASELINE("swiglu_backward", GatedBackward, inputs[0]);
FLBENCH_BASELINE("geglu", Gated, inputs[0]);
FLBENCH_BASELINE("geglu_backward", GatedBackward, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
