// SPDX-License-Identifier: Apache-2.0
// silu: x sigmoid(x).
//
// Kernels see elementwise operands.
//   silu            inputs x        output y
//   silu_backward   inputs dy, x    output dx
#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>

#include "ops_spec/common/activations.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_silu {
namespace {

class SiluBackward final : public Primitive {
 public:
  SiluBackward()
      : Primitive({"silu_backward",
                   "(Tensor grad_output, Tensor self) -> Tensor",
                   {"silu_backward", "grad_input"}}) {}

  const char* unsupported_reason(Args args) const override {
    return unless_alike(args[0].toTensor(), args[1].toTensor());
  }

  Tensors allocate(Args args) const override {
    const at::Tensor& dy = args[0].toTensor();
    return {new_like(dy.is_non_overlapping_and_dense() ? dy : args[1].toTensor())};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    return elementwise_operands({args[0].toTensor(), args[1].toTensor()}, outputs);
  }

  /// ATen's kernel has no gradient, so PyTorch too takes the formula where one is needed.
  Tensors stock(Args args) const override {
    const at::Tensor& dy = args[0].toTensor();
    const at::Tensor& x = args[1].toTensor();
    const bool is_recorded =
        at::GradMode::is_enabled() && (dy.requires_grad() || x.requires_grad()) &&
        !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
    return is_recorded ? Tensors{dy * silu_slope(x)} : Primitive::stock(args);
  }

  std::vector<Reference> reference(Args args) const override {
    const at::Tensor dy = args[0].toTensor().to(at::kDouble);
    const at::Tensor x = args[1].toTensor().to(at::kDouble);
    return {{dy * silu_slope(x), dy.abs() * silu_slope_error(x)}};
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[1].toTensor();
    return {3.0 * static_cast<double>(x.nbytes()), 8.0 * static_cast<double>(x.numel())};
  }
};

const Primitive& BACKWARD = define<SiluBackward>();

class Silu final : public Primitive {
 public:
  Silu()
      : Primitive({"silu",
                   "(Tensor self) -> Tensor",
                   {"silu", "out"},
                   Derivative{&BACKWARD, {{Source::Gradient, 0}, {Source::Argument, 0}}, {0}}}) {}

  Tensors allocate(Args args) const override { return {new_like(args[0].toTensor())}; }

  Operands operands(Args args, const Tensors& outputs) const override {
    return elementwise_operands({args[0].toTensor()}, outputs);
  }

  std::vector<Reference> reference(Args args) const override {
    const at::Tensor x = args[0].toTensor().to(at::kDouble);
    const at::Tensor y = x * x.sigmoid();
    return {{y, y.abs() * sigmoid_error(x)}};
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[0].toTensor();
    return {2.0 * static_cast<double>(x.nbytes()), 4.0 * static_cast<double>(x.numel())};
  }
};

const Primitive& FORWARD = define<Silu>();

Stack arguments(const Problem& problem, InputMaker& make) {
  const at::Tensor x = activation_input(problem, make);
  if (!problem.is_backward()) return {make.laid_out(x)};
  return {make.laid_out(make.normal()), x};
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "sigmoid linear unit",
    .forward = &FORWARD,
    .backward = &BACKWARD,
    .options = {activation_values()},
    .arguments = arguments,
    .standard_cpu_cases = standard_activation_cases(false),
    .standard_gpu_cases = standard_activation_cases(true),
    .edge_cases = activation_edge_cases(),
    .also_stands_for = {"silu_"},
});

}  // namespace
}  // namespace flbench::spec::of_silu
