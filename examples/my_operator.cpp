// SPDX-License-Identifier: Apache-2.0
// A new operator, outside the tree: softsign, x / (1 + |x|). Its spec gives it the harness's
// checks, edge cases and table, and torch.ops.flbench.softsign.
//
//   flbench run softsign --platform cpu --plugin examples/my_operator.cpp
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>

#include <cmath>

#include "ops_spec/common/layouts.h"
#include "ops_spec/common/operator.h"

namespace {

using namespace flbench;
using namespace flbench::spec;

class Softsign final : public Primitive {
 public:
  Softsign() : Primitive({"softsign", "(Tensor self) -> Tensor"}) {}

  Tensors allocate(Args args) const override { return {at::empty_like(args[0].toTensor())}; }

  Operands operands(Args args, const Tensors& outputs) const override {
    return elementwise_operands({args[0].toTensor()}, outputs);
  }

  Tensors stock(Args args) const override {
    const at::Tensor& x = args[0].toTensor();
    return {x / (x.abs() + 1)};
  }

  /// PyTorch stores the divisor in the input's type, which is the slack.
  std::vector<Reference> reference(Args args) const override {
    const at::Tensor& x = args[0].toTensor();
    const at::Tensor y = stock({x.to(at::kDouble)})[0];
    return {{y, storing_error(y, x.scalar_type())}};
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[0].toTensor();
    return {2.0 * static_cast<double>(x.nbytes()), 3.0 * static_cast<double>(x.numel())};
  }
};

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "x / (1 + |x|)",
    .forward = &define<Softsign>(),
    .backward = nullptr,
    .arguments = [](const Problem& /*problem*/, InputMaker& make) -> Stack {
      return {make.laid_out(make.normal())};
    },
    .standard_cpu_cases = cases_of({"1024x1024"}),
    .standard_gpu_cases = cases_of({"16384x4096"}),
});

KernelResult one_pass(const KernelCall& call) {
  return dispatch_float<c10::Half, c10::BFloat16>(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const TensorView& x = call.inputs[0];
    const TensorView& y = call.outputs[0];
    for (int64_t i = 0; i < y.numel(); ++i) {
      const float value = x.as<T>()[x.offset(i)];
      y.as<T>()[i] = value / (1 + std::abs(value));
    }
    return ran("one_pass");
  });
}

FLBENCH_KERNEL("softsign", "cpu", "optimized", one_pass);

}  // namespace
