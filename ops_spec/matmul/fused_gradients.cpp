// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/matmul/fused_gradients.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/gelu_backward.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/silu.h>

#include "ops_spec/common/activations.h"
#include "ops_spec/common/layouts.h"
#include "ops_spec/matmul/gradients.h"

namespace flbench::spec {
namespace {

/// The steepest that gelu or silu is, and that the slope of either is.
constexpr double SLOPE = 1.13;
constexpr double CURVATURE = 0.8;

/// A *branch* is one of the linear layers before the activation.
class FusedGradients : public ComposedGradients {
 public:
  enum { GRADIENT, INPUT, WEIGHT, THIRD };

  FusedGradients(Declaration declaration, size_t branches)
      : ComposedGradients(std::move(declaration)), branches_(branches) {}

  const char* unsupported_reason(Args args) const override {
    return unless_one_float_type(
        args[GRADIENT].toTensor(),
        {args[INPUT].toTensor(), args[WEIGHT].toTensor(), tensor_or_none(args[THIRD])});
  }

  Tensors allocate(Args args) const override {
    Tensors results(3);
    for (const size_t place : {INPUT, WEIGHT, THIRD}) {
      if (!is_wanted(args, place)) continue;
      const at::Tensor& like = args[place].toTensor();
      results[place - INPUT] = new_tensor(like.sym_sizes(), like.options());
    }
    return results;
  }

  Tensors by_variant(std::string_view variant, Args args) const override {
    const Tensors inner = through_activation(variant, args, saved(args));
    return through_branches(args, inner, [&](const auto& a, const auto& b, const auto& addend) {
      return addend.defined() ? primitive_named("addmm").run(variant, Stack{addend, a, b, 1, 1})[0]
                              : primitive_named("mm").run(variant, Stack{a, b})[0];
    });
  }

  /// The branches are worked out again, so that second derivatives see what they depend on.
  Tensors stock(Args args) const override {
    const Tensors inner = formula(args, args[GRADIENT].toTensor(), branches(args));
    return through_branches(args, inner, [](const auto& a, const auto& b, const auto& addend) {
      return addend.defined() ? addend.addmm(a, b) : a.mm(b);
    });
  }

  std::optional<Tape> record_stock(Args args) const override {
    Stack stack = args.vec();
    Tensors leaves;
    for (const size_t place : {INPUT, WEIGHT, THIRD}) {
      if (leaves.emplace_back(leaf(args[place])).defined()) stack[place] = leaves.back();
    }
    return Tape{{activated(args, branches(stack))}, {args[GRADIENT].toTensor()}, leaves};
  }

  void recompute_saved(Stack& args) const override {
    std::ranges::copy(branches(args), args.end() - 1 - static_cast<int64_t>(branches_));
  }

  std::vector<Reference> reference(Args args) const override {
    return reference_of_slice(args, args);
  }

  std::vector<Reference> reference_of_slice(Args slice, Args whole) const override {
    const at::ScalarType dtype = slice[INPUT].toTensor().scalar_type();
    const at::Tensor x = as_matrix(slice[INPUT].toTensor());
    const int64_t tokens = as_matrix(whole[INPUT].toTensor()).size(0);
    const std::vector<Reference> inner = exact_inner(slice);
    // The errors of the inner gradients are independent, so they add as squares.
    const auto gemm = [&](const at::Tensor& value, const at::Tensor& error, const at::Tensor& other,
                          int64_t terms) {
      Reference exact = exact_gemm(value, other, terms);
      exact.slack += error.square().mm(other.to(at::kDouble).square()).sqrt() * 4;
      return exact;
    };
    std::vector<Reference> all(1);
    for (size_t i = 0; i < branches_; ++i) {
      const auto& [value, error, unused] = inner[i];
      Reference dx = gemm(value, error, slice[WEIGHT + i].toTensor(), value.size(1));
      if (branches_ > 1) dx.slack += storing_error(dx.value, dtype);
      all[0] = i == 0 ? dx : Reference{all[0].value + dx.value, all[0].slack + dx.slack};
      all.push_back(gemm(value.t(), error.t(), x, tokens));
    }
    if (bias(slice).defined()) {
      const Reference sum =
          gemm(inner[0].value.t(), inner[0].slack.t(), x.new_ones({x.size(0), 1}), tokens);
      all.push_back({sum.value.squeeze(1), sum.slack.squeeze(1)});
    }
    const c10::IntArrayRef sizes = slice[INPUT].toTensor().sizes();
    all[0] = {all[0].value.view(sizes), all[0].slack.view(sizes)};
    return all;
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    const at::Tensor& gradient = args[GRADIENT].toTensor();
    const int64_t widest = std::max(gradient.size(-1), args[INPUT].toTensor().size(-1));
    // Every slice handles the whole weights, so slices are made four times the usual size.
    RowSlicing slicing{{GRADIENT, INPUT}, gradient.dim() - 1, widest / 4 + 1, {1, 2}};
    for (size_t i = 1; i <= branches_; ++i) slicing.arguments.push_back(args.size() - 1 - i);
    return slicing;
  }

  Work work(Args args) const override {
    const at::Tensor& gradient = args[GRADIENT].toTensor();
    const at::Tensor& x = args[INPUT].toTensor();
    const size_t bytes = (1 + branches_) * gradient.nbytes() + 2 * x.nbytes() +
                         2 * branches_ * args[WEIGHT].toTensor().nbytes();
    return {static_cast<double>(bytes),
            static_cast<double>(4 * branches_ * gradient.numel()) * static_cast<double>(x.size(-1)),
            gradient.scalar_type()};
  }

 protected:
  virtual at::Tensor activated(Args args, const Tensors& branches) const = 0;
  /// The branches' gradients, by a variant's kernel and in PyTorch's operators.
  virtual Tensors through_activation(std::string_view variant, Args args,
                                     const Tensors& branches) const = 0;
  virtual Tensors formula(Args args, const at::Tensor& gradient, const Tensors& branches) const = 0;
  /// How far the errors of the branches move their gradients, for a gradient of 1.
  virtual Tensors sensitivity(const std::vector<Reference>& branches) const = 0;

 private:
  at::Tensor bias(Args args) const {
    return branches_ == 1 ? tensor_or_none(args[THIRD]) : at::Tensor();
  }

  static bool is_wanted(Args args, size_t place) {
    return args.back().toListRef()[place - INPUT].toBool() && tensor_or_none(args[place]).defined();
  }

  Tensors saved(Args args) const {
    Tensors all;
    for (const c10::IValue& one : args.slice(args.size() - 1 - branches_, branches_))
      all.push_back(one.toTensor());
    return all;
  }

  Tensors branches(Args args) const {
    Tensors all;
    for (size_t i = 0; i < branches_; ++i)
      all.push_back(at::linear(args[INPUT].toTensor(), args[WEIGHT + i].toTensor(), bias(args)));
    return all;
  }

  /// `gemm(a, b, addend)` may be given an undefined addend.
  template <class Gemm>
  Tensors through_branches(Args args, const Tensors& inner, Gemm gemm) const {
    const at::Tensor& x = args[INPUT].toTensor();
    Tensors results(3);
    for (size_t i = 0; i < branches_; ++i) {
      const at::Tensor gradient = as_matrix(inner[i]);
      if (is_wanted(args, INPUT))
        results[0] = gemm(gradient, args[WEIGHT + i].toTensor(), results[0]);
      if (is_wanted(args, WEIGHT + i))
        results[1 + i] = gemm(gradient.t(), as_matrix(x), at::Tensor());
    }
    if (results[0].defined()) results[0] = results[0].view_symint(x.sym_sizes());
    if (branches_ == 1 && is_wanted(args, THIRD)) results[2] = as_matrix(inner[0]).sum(0);
    return results;
  }

  /// The branches' gradients as matrices, with what they lose by being stored and by the branches
  /// having been stored.
  std::vector<Reference> exact_inner(Args args) const {
    const at::Tensor x = as_matrix(args[INPUT].toTensor());
    const at::Tensor gradient = as_matrix(args[GRADIENT].toTensor()).to(at::kDouble);
    std::vector<Reference> exact;
    Tensors values;
    for (size_t i = 0; i < branches_; ++i) {
      Reference branch = exact_gemm(x, args[WEIGHT + i].toTensor().t(), x.size(1));
      if (bias(args).defined()) {
        branch.slack += storing_error(branch.value, x.scalar_type());
        branch.value += bias(args);
      }
      // The last term is for the activation's own arithmetic.
      branch.slack += storing_error(branch.value, x.scalar_type()) + 16 * F32_EPSILON;
      values.push_back(exact.emplace_back(branch).value);
    }
    const Tensors errors = sensitivity(exact);
    values = formula(args, gradient, values);
    for (size_t i = 0; i < branches_; ++i) {
      exact[i] = {values[i],
                  gradient.abs() * errors[i] + storing_error(values[i], x.scalar_type()) * 2};
    }
    return exact;
  }

  size_t branches_;
};

struct LinearActGradients final : FusedGradients {
  static constexpr size_t APPROXIMATE = THIRD + 1;

  LinearActGradients()
      : FusedGradients({"linear_act_backward",
                        "(Tensor grad_output, Tensor input, Tensor weight, Tensor? bias, str "
                        "approximate, Tensor inner, bool[3] output_mask) -> (Tensor, Tensor, "
                        "Tensor)"},
                       1) {}

  at::Tensor activated(Args args, const Tensors& branches) const override {
    return at::gelu(branches[0], args[APPROXIMATE].toStringView());
  }

  Tensors through_activation(std::string_view variant, Args args,
                             const Tensors& branches) const override {
    // Our gelu's slope is off by a few roundings of f32, which the sums over tokens would add up.
    if (branches[0].scalar_type() == at::kFloat)
      return formula(args, args[GRADIENT].toTensor(), branches);
    return primitive_named("gelu_backward")
        .run(variant, Stack{args[GRADIENT], branches[0], args[APPROXIMATE]});
  }

  Tensors formula(Args args, const at::Tensor& gradient, const Tensors& branches) const override {
    return {at::gelu_backward(gradient, branches[0], args[APPROXIMATE].toStringView())};
  }

  Tensors sensitivity(const std::vector<Reference>& branches) const override {
    return {branches[0].slack * CURVATURE};
  }
};

struct LinearSwigluGradients final : FusedGradients {
  LinearSwigluGradients()
      : FusedGradients({"linear_swiglu_backward",
                        "(Tensor grad_output, Tensor input, Tensor gate_weight, Tensor up_weight, "
                        "Tensor gate, Tensor up, bool[3] output_mask) -> (Tensor, Tensor, Tensor)"},
                       2) {}

  at::Tensor activated(Args /*args*/, const Tensors& branches) const override {
    return at::silu(branches[0]) * branches[1];
  }

  Tensors through_activation(std::string_view variant, Args args,
                             const Tensors& branches) const override {
    return primitive_named("swiglu_backward")
        .run(variant, Stack{args[GRADIENT], branches[0], branches[1]});
  }

  Tensors formula(Args /*args*/, const at::Tensor& gradient,
                  const Tensors& branches) const override {
    return {gradient * branches[1] * silu_slope(branches[0]), gradient * at::silu(branches[0])};
  }

  Tensors sensitivity(const std::vector<Reference>& branches) const override {
    const Reference& gate = branches[0];
    const Reference& up = branches[1];
    return {up.value.abs() * gate.slack * CURVATURE + up.slack * SLOPE, gate.slack * SLOPE};
  }
};

}  // namespace

const Primitive& linear_act_backward() {
  static const Primitive& primitive = define<LinearActGradients>();
  return primitive;
}

const Primitive& linear_swiglu_backward() {
  static const Primitive& primitive = define<LinearSwigluGradients>();
  return primitive;
}

}  // namespace flbench::spec
