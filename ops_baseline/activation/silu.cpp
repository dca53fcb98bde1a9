// SPDX-License-Identifier: Apache-2.0
// SiLU one element at a time.
#include "ops_baseline/activation/silu_formula.h"
#include "ops_baseline/common/baseline.h"

namespace flbench::baseline {
namespace {

template <class T>
struct Silu {
  static KernelResult run(const KernelCall& call) {
    const TensorView x = call.inputs[0];
    const TensorView y = call.outputs[0];
    return each_element(call, y.numel(), [=] FLBENCH_ON_DEVICE(int64_t i) {
      write<T>(y, i, silu_value(read<T>(x, i)));
    });
  }
};

template <class T>
struct SiluBackward {
  static KernelResult run(const KernelCall& call) {
    const TensorView dy = call.inputs[0];
    const TensorView x = call.inputs[1];
    const TensorView dx = call.outputs[0];
    return each_element(call, dx.numel(), [=] FLBENCH_ON_DEVICE(int64_t i) {
      write<T>(dx, i, read<T>(dy, i) * silu_slope(read<T>(x, i)));
    });
  }
};

FLBENCH_BASELINE("silu", Silu, inputs[0]);
FLBENCH_BASELINE("silu_backward", SiluBackward, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
