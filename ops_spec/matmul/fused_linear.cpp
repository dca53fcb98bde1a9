// SPDX-License-Identifier: Apache-2.0
// linear_act: gelu(input weight' + bias), rounded once.
// linear_swiglu: silu(input gate') (input up'), with neither GEMM's result stored.
//
// Kernels see the form that ops_spec/matmul/kernel_operands.h describes. When a gradient is wanted,
// the kernel is NAME_training, whose epilogue also stores what goes into the activation.
#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/silu.h>

#include "ops_spec/common/activations.h"
#include "ops_spec/matmul/fused_gradients.h"
#include "ops_spec/matmul/linear.h"

namespace flbench::spec::of_fused_linear {
namespace {

using matmul::Activation;

/// The backward takes the gradient, the forward's arguments, what that saved, and the mask.
Declaration training_form(const std::string& op, const std::string& parameters, size_t arguments,
                          size_t saved, const Primitive& backward) {
  Derivative derivative{&backward, {{Source::Gradient, 0}}, {0, 1, 2}};
  std::string results = "Tensor";
  for (size_t i = 0; i < arguments; ++i) derivative.arguments.push_back({Source::Argument, i});
  for (size_t i = 1; i <= saved; ++i) {
    derivative.arguments.push_back({Source::Result, i});
    results += ", Tensor";
  }
  derivative.arguments.push_back({Source::Wanted});
  return {op + "_training", parameters + " -> (" + results + ")", {}, derivative, saved};
}

class LinearAct final : public LinearPrimitive {
 public:
  static constexpr const char* PARAMETERS =
      "(Tensor input, Tensor weight, Tensor? bias=None, *, str approximate='none')";

  using LinearPrimitive::LinearPrimitive;

  Tensors stock(Args args) const override {
    const at::Tensor inner = LinearPrimitive::stock(args)[0];
    Tensors results = {at::gelu(inner, args[APPROXIMATE].toStringView()), inner};
    results.resize(1 + declaration().saved_results);
    return results;
  }

 private:
  bool is_ahead_on_hopper(Args /*args*/) const override { return true; }
  Activation activation(Args args) const override {
    return uses_tanh(args[APPROXIMATE]) ? Activation::GeluTanh : Activation::Gelu;
  }
};

class LinearSwiglu final : public LinearPrimitive {
 public:
  static constexpr const char* PARAMETERS = "(Tensor input, Tensor gate_weight, Tensor up_weight)";

  using LinearPrimitive::LinearPrimitive;

  Tensors stock(Args args) const override {
    const at::Tensor gate = LinearPrimitive::stock(args)[0];
    const at::Tensor up = at::linear(args[INPUT].toTensor(), args[THIRD].toTensor());
    Tensors results = {at::silu(gate) * up, gate, up};
    results.resize(1 + declaration().saved_results);
    return results;
  }

 private:
  bool is_ahead_on_hopper(Args /*args*/) const override { return true; }
  Activation activation(Args /*args*/) const override { return Activation::Swiglu; }
  bool is_gated() const override { return true; }
};

template <class Spec>
const Primitive* define_forward(const std::string& op, size_t arguments, size_t saved,
                                const Primitive& backward) {
  const Primitive& training =
      define<Spec>(training_form(op, Spec::PARAMETERS, arguments, saved, backward));
  return &define<Spec>(Declaration{.name = op,
                                   .signature = std::string(Spec::PARAMETERS) + " -> Tensor",
                                   .training_form = &training});
}

/// What the forward saved is only room here. The harness has recompute_saved() fill it.
Stack for_pass(const Problem& problem, InputMaker& make, Stack all, size_t saved) {
  if (!problem.is_backward()) return all;
  const GemmShape s(problem);
  const at::Tensor gradient = make_rows(s, make, s.n);
  all.insert(all.begin(), gradient);
  for (size_t i = 0; i < saved; ++i) all.emplace_back(gradient.new_zeros(gradient.sizes()));
  all.emplace_back(c10::List<bool>({true, true, true}));
  return all;
}

Stack linear_act_arguments(const Problem& problem, InputMaker& make) {
  Stack all = make_linear_arguments(problem, make);
  all.emplace_back(problem.option("approximate"));
  return for_pass(problem, make, std::move(all), 1);
}

Stack linear_swiglu_arguments(const Problem& problem, InputMaker& make) {
  const GemmShape s(problem);
  return for_pass(problem, make,
                  {make_rows(s, make, s.k), make_weight(s, make), make_weight(s, make)}, 2);
}

const Params BF16 = {{"dtype", "bf16"}};

// The standard cases are the feed-forward layers of Llama 3 8B and GPT-2.
[[maybe_unused]] const bool ARE_DEFINED =
    define({.summary = "a linear layer and gelu, on tokens x outputs x inputs",
            .forward = define_forward<LinearAct>("linear_act", 4, 1, linear_act_backward()),
            .backward = &linear_act_backward(),
            .options = {{"bias", "yes", {"yes", "no"}}, {"approximate", "none", {"none", "tanh"}}},
            .arguments = linear_act_arguments,
            .standard_cpu_cases = cases_of({"64x768x256"}),
            .standard_gpu_cases = cases_of({"16x3072x768", "8192x3072x768"}, BF16),
            .edge_cases =
                gemm_edge_cases() + gemm_edge_cases({{"approximate", "tanh"}, {"bias", "no"}}),
            .gpu_edge_cases = gpu_gemm_edge_cases(),
            .case_of = linear_case}) &&
    define(
        {.summary = "two linear layers and swiglu, on tokens x outputs x inputs",
         .forward = define_forward<LinearSwiglu>("linear_swiglu", 3, 2, linear_swiglu_backward()),
         .backward = &linear_swiglu_backward(),
         .options = {},
         .arguments = linear_swiglu_arguments,
         .standard_cpu_cases = cases_of({"64x768x256"}),
         .standard_gpu_cases = cases_of({"16x14336x4096", "2048x3072x1024"}, BF16),
         .edge_cases = gemm_edge_cases(),
         .gpu_edge_cases = gpu_gemm_edge_cases(),
         .case_of = linear_case});

}  // namespace
}  // namespace flbench::spec::of_fused_linear
