// SPDX-License-Identifier: Apache-2.0
// gelu: x Phi(x), with Phi the normal distribution function or its tanh approximation.
//
// Kernels see elementwise operands and one scalar, which is 1 for the tanh form.
//   gelu            inputs x        output y
//   gelu_backward   inputs dy, x    output dx
#include <ATen/TensorOperators.h>

#include <cmath>
#include <numbers>

#include "ops_spec/common/activations.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_gelu {
namespace {

constexpr double SQRT_2_OVER_PI = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double CUBIC = 0.044715;

Operands with_form(Operands operands, const c10::IValue& approximate) {
  operands.scalars.push_back(as_scalar(int64_t{uses_tanh(approximate)}));
  return operands;
}

/// 2u, where the tanh form is Phi = (1 + tanh u) / 2 = sigmoid(2u).
at::Tensor log_odds(const at::Tensor& x) {
  return x * (2 * SQRT_2_OVER_PI) * (1 + CUBIC * x.square());
}

at::Tensor distribution(const at::Tensor& x, bool tanh) {
  return tanh ? log_odds(x).sigmoid() : (x * -std::sqrt(0.5)).erfc() * 0.5;
}

at::Tensor density(const at::Tensor& x, bool tanh) {
  if (!tanh) return (x.square() * -0.5).exp() * (SQRT_2_OVER_PI / 2);
  const at::Tensor z = log_odds(x);
  return z.sigmoid() * (-z).sigmoid() * (2 * SQRT_2_OVER_PI) * (1 + 3 * CUBIC * x.square());
}

class GeluBackward final : public Primitive {
 public:
  GeluBackward()
      : Primitive({"gelu_backward",
                   "(Tensor grad_output, Tensor self, *, str approximate='none') -> Tensor",
                   {"gelu_backward", "grad_input"}}) {}

  const char* unsupported_reason(Args args) const override {
    return unless_alike(args[0].toTensor(), args[1].toTensor());
  }

  Tensors allocate(Args args) const override {
    uses_tanh(args[2]);
    const at::Tensor& dy = args[0].toTensor();
    return {new_like(dy.is_non_overlapping_and_dense() ? dy : args[1].toTensor())};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    return with_form(elementwise_operands({args[0].toTensor(), args[1].toTensor()}, outputs),
                     args[2]);
  }

  std::vector<Reference> reference(Args args) const override {
    const at::Tensor dy = args[0].toTensor().to(at::kDouble);
    const at::Tensor x = args[1].toTensor().to(at::kDouble);
    const bool tanh = uses_tanh(args[2]);
    // The slope's two terms cancel near x = -0.75; the tanh form also multiplies 1 - tanh^2 by x^3.
    return {{dy * (distribution(x, tanh) + x * density(x, tanh)),
             dy.abs() * ((tanh ? 32 : 8) * F32_EPSILON)}};
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[1].toTensor();
    return {3.0 * static_cast<double>(x.nbytes()), 11.0 * static_cast<double>(x.numel())};
  }
};

const Primitive& BACKWARD = define<GeluBackward>();

class Gelu final : public Primitive {
 public:
  Gelu()
      : Primitive({"gelu",
                   "(Tensor self, *, str approximate='none') -> Tensor",
                   {"gelu", "out"},
                   Derivative{&BACKWARD,
                              {{Source::Gradient, 0}, {Source::Argument, 0}, {Source::Argument, 1}},
                              {0}}}) {}

  Tensors allocate(Args args) const override {
    uses_tanh(args[1]);
    return {new_like(args[0].toTensor())};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    return with_form(elementwise_operands({args[0].toTensor()}, outputs), args[1]);
  }

  std::vector<Reference> reference(Args args) const override {
    const at::Tensor x = args[0].toTensor().to(at::kDouble);
    // 1 + erf cancels for negative x, which leaves an error in proportion to x until erf reaches
    // -1.
    return {{x * distribution(x, uses_tanh(args[1])), x.clamp_min(-8).abs() * (4 * F32_EPSILON)}};
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[0].toTensor();
    return {2.0 * static_cast<double>(x.nbytes()), 5.0 * static_cast<double>(x.numel())};
  }
};

const Primitive& FORWARD = define<Gelu>();

Stack arguments(const Problem& problem, InputMaker& make) {
  const at::Tensor x = activation_input(problem, make);
  if (!problem.is_backward()) return {make.laid_out(x), problem.option("approximate")};
  return {make.laid_out(make.normal()), x, problem.option("approximate")};
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "Gaussian error linear unit, exact (erf) or approximate (tanh)",
    .forward = &FORWARD,
    .backward = &BACKWARD,
    .options = {{"approximate", "none", {"none", "tanh"}}, activation_values()},
    .arguments = arguments,
    .standard_cpu_cases = {{{"shape", "4096x1024"}}},
    .standard_gpu_cases = {{{"shape", "16384x4096"}}},
    .edge_cases = activation_edge_cases() + activation_edge_cases({{"approximate", "tanh"}}),
});

}  // namespace
}  // namespace flbench::spec::of_gelu
