// SPDX-License-Identifier: Apache-2.0
// swiglu and geglu: silu(gate) * up and gelu(gate) * up.
//
// Kernels see elementwise operands. Those of geglu get one scalar, which is 1 for the tanh form.
//   swiglu, geglu                     inputs gate, up        output y
//   swiglu_backward, geglu_backward   inputs dy, gate, up    outputs dgate, dup
#include <ATen/TensorOperators.h>
#include <ATen/core/dispatch/Dispatcher.h>

#include "ops_spec/common/activations.h"
#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_gated_units {
namespace {

struct Unit {
  std::string name;
  std::string activation;
  bool has_form;  ///< gelu's `approximate`, as the last argument.

  std::string parameters() const {
    return has_form ? "Tensor gate, Tensor up, *, str approximate='none'"
                    : "Tensor gate, Tensor up";
  }

  const Primitive& forward() const { return primitive_named(activation); }
  const Primitive& backward() const { return primitive_named(activation + "_backward"); }

  /// The activation's arguments, within a call of the unit.
  Stack inner(Stack tensors, Args args) const {
    if (has_form) tensors.push_back(args.back());
    return tensors;
  }

  Operands operands(const Tensors& inputs, const Tensors& outputs, Args args) const {
    Operands all = elementwise_operands(inputs, outputs);
    if (has_form) all.scalars.push_back(as_scalar(int64_t{uses_tanh(args.back())}));
    return all;
  }

  at::Tensor stock(const at::Tensor& gate, const at::Tensor& up, Args args) const {
    return forward().stock(inner({gate}, args))[0] * up;
  }

  /// activation(gate) * factor. PyTorch stores the activation in between.
  Reference product(const at::Tensor& gate, const at::Tensor& factor, Args args) const {
    const Reference activation = forward().reference(inner({gate}, args))[0];
    const at::Tensor exact = factor.to(at::kDouble);
    return {activation.value * exact,
            (activation.slack + storing_error(activation.value, gate.scalar_type())) * exact.abs()};
  }
};

const Unit SWIGLU{"swiglu", "silu", false};
const Unit GEGLU{"geglu", "gelu", true};

const char* unless_pair(const at::Tensor& a, const at::Tensor& b) {
  const char* reason = unless_one_float_type(a);
  return reason != nullptr ? reason : unless_alike(a, b);
}

template <const Unit& UNIT>
class Backward final : public Primitive {
 public:
  Backward()
      : Primitive({UNIT.name + "_backward",
                   "(Tensor grad_output, " + UNIT.parameters() + ") -> (Tensor, Tensor)"}) {}

  const char* unsupported_reason(Args args) const override {
    const char* reason = unless_pair(args[0].toTensor(), args[1].toTensor());
    return reason != nullptr ? reason : unless_alike(args[1].toTensor(), args[2].toTensor());
  }

  Tensors allocate(Args args) const override {
    if (UNIT.has_form) uses_tanh(args.back());
    return {new_like(args[1].toTensor()), new_like(args[1].toTensor())};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    return UNIT.operands({args[0].toTensor(), args[1].toTensor(), args[2].toTensor()}, outputs,
                         args);
  }

  Tensors stock(Args args) const override {
    const at::Tensor& dy = args[0].toTensor();
    const at::Tensor& gate = args[1].toTensor();
    return {UNIT.backward().stock(UNIT.inner({dy * args[2].toTensor(), gate}, args))[0],
            UNIT.stock(gate, dy, args)};
  }

  std::optional<Tape> record_stock(Args args) const override {
    const at::Tensor gate = leaf(args[1]);
    const at::Tensor up = leaf(args[2]);
    return Tape{{UNIT.stock(gate, up, args)}, {args[0].toTensor()}, {gate, up}};
  }

  std::vector<Reference> reference(Args args) const override {
    const at::Tensor& dy = args[0].toTensor();
    const at::Tensor& gate = args[1].toTensor();
    const at::Tensor inner = dy.to(at::kDouble) * args[2].toTensor();
    const Reference slope =
        UNIT.backward().reference(UNIT.inner({gate.new_ones({}).expand_as(gate), gate}, args))[0];
    // PyTorch stores dy * up in between.
    return {{inner * slope.value, inner.abs() * slope.slack +
                                      storing_error(inner, gate.scalar_type()) * slope.value.abs()},
            UNIT.product(gate, dy, args)};
  }

  Work work(Args args) const override {
    const at::Tensor& gate = args[1].toTensor();
    return {5.0 * static_cast<double>(gate.nbytes()), 12.0 * static_cast<double>(gate.numel())};
  }
};

Derivative derivative(const Unit& unit, const Primitive& backward) {
  Derivative result{
      &backward, {{Source::Gradient, 0}, {Source::Argument, 0}, {Source::Argument, 1}}, {0, 1}};
  if (unit.has_form) result.arguments.push_back({Source::Argument, 2});
  return result;
}

template <const Unit& UNIT>
class Forward final : public Primitive {
 public:
  Forward()
      : Primitive({UNIT.name,
                   "(" + UNIT.parameters() + ") -> Tensor",
                   {},
                   derivative(UNIT, define<Backward<UNIT>>())}) {}

  const char* unsupported_reason(Args args) const override {
    return unless_pair(args[0].toTensor(), args[1].toTensor());
  }

  Tensors allocate(Args args) const override {
    if (UNIT.has_form) uses_tanh(args.back());
    return {new_like(args[0].toTensor())};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    return UNIT.operands({args[0].toTensor(), args[1].toTensor()}, outputs, args);
  }

  Tensors stock(Args args) const override {
    return {UNIT.stock(args[0].toTensor(), args[1].toTensor(), args)};
  }

  std::vector<Reference> reference(Args args) const override {
    return {UNIT.product(args[0].toTensor(), args[1].toTensor(), args)};
  }

  Work work(Args args) const override {
    const at::Tensor& gate = args[0].toTensor();
    return {3.0 * static_cast<double>(gate.nbytes()), 6.0 * static_cast<double>(gate.numel())};
  }
};

template <const Unit& UNIT>
Stack arguments(const Problem& problem, InputMaker& make) {
  // Beside the largest gates, factors within 1 keep the products finite.
  const bool is_extreme = problem.option("values").starts_with("every");
  const auto factor = [&] { return is_extreme ? make.normal().tanh() : make.normal(); };
  const at::Tensor gate = activation_input(problem, make);
  Stack all = problem.is_backward() ? Stack{make.laid_out(factor()), gate, factor()}
                                    : Stack{make.laid_out(gate), factor()};
  if (UNIT.has_form) all.emplace_back(problem.option("approximate"));
  return all;
}

template <const Unit& UNIT>
bool define_unit() {
  const Primitive& forward = define<Forward<UNIT>>();
  Operator op{.summary = UNIT.activation + "(gate) * up, the gated unit of a feed-forward layer",
              .forward = &forward,
              .backward = forward.declaration().derivative->backward,
              .options = {activation_values()},
              .arguments = arguments<UNIT>,
              .standard_cpu_cases = standard_activation_cases(false),
              .standard_gpu_cases = standard_activation_cases(true),
              .edge_cases = activation_edge_cases()};
  if (UNIT.has_form) {
    op.options.push_back({"approximate", "none", {"none", "tanh"}});
    op.edge_cases = op.edge_cases + activation_edge_cases({{"approximate", "tanh"}});
  }
  return define(std::move(op));
}

[[maybe_unused]] const bool IS_DEFINED = define_unit<SWIGLU>() && define_unit<GEGLU>();

}  // namespace
}  // namespace flbench::spec::of_gated_units
