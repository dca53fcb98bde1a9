// SPDX-License-Identifier: Apache-2.0
// The formula as eager PyTorch runs it. Each large kernel is near the memory's limit by itself, but
// writes a tensor that the next one reads back.
#include <ATen/TensorOperators.h>

#include "chapters/ch09_roofline/problem.h"

namespace flbench::chapters::roofline {

class Chain final : public Metered {
  at::Tensor run(const Tensors& inputs) override {
    const at::Tensor &x = inputs[0], &residual = inputs[1], &weight = inputs[2];
    start_count();
    const at::Tensor sum = counted(x + residual, {x, residual});
    const at::Tensor squares = counted(sum.square(), {sum});
    const at::Tensor mean = counted(squares.mean(1, true), {squares});
    const at::Tensor padded = counted(mean + EPSILON, {mean});
    const at::Tensor scale = counted(padded.rsqrt(), {padded});
    const at::Tensor normed = counted(sum * scale, {sum, scale});
    return counted(normed * weight, {normed, weight});
  }

  std::string kernel() const override { return "seven_kernels"; }
};

const bool HAS_BASELINE = add_variant<Chain>("add_and_norm", "baseline");

}  // namespace flbench::chapters::roofline
