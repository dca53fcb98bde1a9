// SPDX-License-Identifier: Apache-2.0
// A new operator, outside the tree: softsign, x / (1 + |x|). Its spec gives it the harness's
// checks, edge cases and table, and torch.ops.flbench.softsign.
//
//   flbench run softsign --platform cpu --plugin examples/my_operator.cpp
#include <ATen/TensorOperators.h>

#include <cmath>

#include "ops_spec/common/formula.h"

namespace {

using namespace flbench;
using namespace flbench::spec;

at::Tensor softsign(Args args) {
  const at::Tensor& x = args[0].toTensor();
  return x / (x.abs() + 1);
}

/// The divisor is rounded once.
at::Tensor tolerance(Args args, at::ScalarType stored_as) {
  return storing_error(softsign(args), stored_as);
}

Stack arguments(const Problem& /*problem*/, InputMaker& make) {
  return {make.laid_out(make.normal())};
}

[[maybe_unused]] const bool IS_DEFINED = define({.name = "softsign",
                                                 .kind = Formula::Elementwise,
                                                 .parameters = "Tensor input",
                                                 .value = softsign,
                                                 .tolerance = tolerance,
                                                 .flops_per_element = 3},
                                                {.summary = "x / (1 + |x|)",
                                                 .arguments = arguments,
                                                 .standard_cpu_cases = cases_of({"1024x1024"}),
                                                 .standard_gpu_cases = cases_of({"16384x4096"})});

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
