// SPDX-License-Identifier: Apache-2.0
// linear: input weight' + bias.
// linear_act: gelu of that, rounded once.
// linear_swiglu: silu(input gate') (input up'), with neither GEMM's result stored.
//
// Kernels see the form that ops_spec/matmul/kernel_operands.h describes.
#include <ATen/TensorOperators.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/silu.h>

#include "ops_spec/common/activations.h"
#include "ops_spec/common/layouts.h"
#include "ops_spec/matmul/gradients.h"

namespace flbench::spec::of_linear {
namespace {

using matmul::Activation;

/// The third argument is the bias, or the second weight.
enum { INPUT, WEIGHT, THIRD, APPROXIMATE };

class Projecting : public GemmPrimitive {
 public:
  using GemmPrimitive::GemmPrimitive;

  const char* unsupported_reason(Args args) const override {
    const at::Tensor& x = args[INPUT].toTensor();
    const at::Tensor& weight = args[WEIGHT].toTensor();
    const at::Tensor third = tensor_or_none(args[THIRD]);
    if (x.dim() < 1 || weight.dim() != 2 || x.sym_size(-1) != weight.sym_size(1) ||
        (third.defined() && third.sym_sizes() != weight.sym_sizes().slice(0, third_rank()))) {
      return "the shapes are not [..., k], [n, k] and a bias of [n], or a second weight";
    }
    return unless_one_float_type(x, {weight, third});
  }

  Tensors allocate(Args args) const override {
    const at::Tensor& x = args[INPUT].toTensor();
    c10::SymDimVector sizes(x.sym_sizes());
    sizes.back() = args[WEIGHT].toTensor().sym_size(0);
    return {new_tensor(sizes, x.options())};
  }

  Terms terms(Args args) const override {
    return {as_matrix(args[INPUT].toTensor()).unsqueeze(0), as_gemm_operand(args[WEIGHT]),
            tensor_or_none(args[THIRD])};
  }

  Tensors stock(Args args) const override {
    return {
        at::linear(args[INPUT].toTensor(), args[WEIGHT].toTensor(), tensor_or_none(args[THIRD]))};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    return by_rows(args, {INPUT}, args[INPUT].toTensor().dim() - 1);
  }

 protected:
  virtual size_t third_rank() const { return 1; }

  static at::Tensor as_gemm_operand(const c10::IValue& weight) {
    return weight.toTensor().t().unsqueeze(0);
  }
};

struct LinearGradients final : GemmGradients {
  LinearGradients()
      : GemmGradients({"linear_backward",
                       "(Tensor grad_output, Tensor input, Tensor weight, Tensor? bias, bool[3] "
                       "output_mask) -> "
                       "(Tensor, Tensor, Tensor)"},
                      {.has_addend = true, .is_linear = true}) {}
};

const Primitive& BACKWARD = define<LinearGradients>();

struct Linear final : Projecting {
  Linear()
      : Projecting({"linear",
                    "(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
                    {},
                    Derivative{&BACKWARD,
                               {{Source::Gradient, 0},
                                {Source::Multiplier, INPUT, WEIGHT},
                                {Source::Multiplier, WEIGHT, INPUT},
                                {Source::ShapeOfArgument, THIRD},
                                {Source::Wanted}},
                               {INPUT, WEIGHT, THIRD}}}) {}
};

struct LinearAct final : Projecting {
  LinearAct()
      : Projecting({"linear_act",
                    "(Tensor input, Tensor weight, Tensor? bias=None, *, str approximate='none') "
                    "-> Tensor"}) {}

  Terms terms(Args args) const override {
    Terms all = Projecting::terms(args);
    all.activation = uses_tanh(args[APPROXIMATE]) ? Activation::GeluTanh : Activation::Gelu;
    return all;
  }

  Tensors stock(Args args) const override {
    return {at::gelu(Projecting::stock(args)[0], args[APPROXIMATE].toStringView())};
  }
};

struct LinearSwiglu final : Projecting {
  LinearSwiglu()
      : Projecting(
            {"linear_swiglu", "(Tensor input, Tensor gate_weight, Tensor up_weight) -> Tensor"}) {}

  size_t third_rank() const override { return 2; }

  Terms terms(Args args) const override {
    Terms all = Projecting::terms(args);
    all.addend = at::Tensor();
    all.up = as_gemm_operand(args[THIRD]);
    all.activation = Activation::Swiglu;
    return all;
  }

  Tensors stock(Args args) const override {
    const at::Tensor& x = args[INPUT].toTensor();
    return {at::silu(at::linear(x, args[WEIGHT].toTensor())) *
            at::linear(x, args[THIRD].toTensor())};
  }
};

/// Scaled so that the products are of unit size, where an activation bends.
at::Tensor make_weight(const GemmShape& s, InputMaker& make) {
  return make.placed(make.normal({s.n, s.k}).mul_(1 / std::sqrt(std::max<int64_t>(s.k, 1))));
}

at::Tensor make_rows(const GemmShape& s, InputMaker& make, int64_t width) {
  std::vector<int64_t> sizes = s.batch;
  sizes.insert(sizes.end(), {s.m, width});
  return make.laid_out(make.normal(sizes));
}

Stack linear_arguments(const Problem& problem, InputMaker& make) {
  const GemmShape s(problem);
  const at::Tensor x = make_rows(s, make, s.k);
  const at::Tensor weight = make_weight(s, make);
  const c10::IValue bias =
      problem.option("bias") == "yes" ? c10::IValue(make.placed(make.normal(s.n))) : c10::IValue();
  if (!problem.is_backward()) return {x, weight, bias};
  return {make_rows(s, make, s.n), x, weight, bias, c10::List<bool>({true, true, true})};
}

Stack linear_act_arguments(const Problem& problem, InputMaker& make) {
  Stack all = linear_arguments(problem, make);
  all.emplace_back(problem.option("approximate"));
  return all;
}

Stack linear_swiglu_arguments(const Problem& problem, InputMaker& make) {
  const GemmShape s(problem);
  return {make_rows(s, make, s.k), make_weight(s, make), make_weight(s, make)};
}

const Params BF16 = {{"dtype", "bf16"}};

// The standard cases are the feed-forward layers of Llama 3 8B and GPT-2.
[[maybe_unused]] const bool ARE_DEFINED =
    define(
        {.summary = "a linear layer, on tokens x outputs x inputs",
         .forward = &define<Linear>(),
         .backward = &BACKWARD,
         .options = {{"bias", "no", {"no", "yes"}}},
         .arguments = linear_arguments,
         .standard_cpu_cases = cases_of({"1x3072x768", "64x768x256"}),
         .standard_gpu_cases = cases_of({"1x14336x4096", "16x14336x4096", "2048x3072x768"}, BF16),
         .edge_cases = gemm_edge_cases({{"bias", "yes"}}),
         .gpu_edge_cases = gpu_gemm_edge_cases({{"bias", "yes"}}),
         .case_of = linear_case}) &&
    define({.summary = "a linear layer and gelu, on tokens x outputs x inputs",
            .forward = &define<LinearAct>(),
            .backward = nullptr,
            .options = {{"bias", "yes", {"yes", "no"}}, {"approximate", "none", {"none", "tanh"}}},
            .arguments = linear_act_arguments,
            .standard_cpu_cases = cases_of({"64x768x256"}),
            .standard_gpu_cases = cases_of({"16x3072x768", "8192x3072x768"}, BF16),
            .edge_cases =
                gemm_edge_cases() + gemm_edge_cases({{"approximate", "tanh"}, {"bias", "no"}}),
            .gpu_edge_cases = gpu_gemm_edge_cases(),
            .case_of = linear_case}) &&
    define({.summary = "two linear layers and swiglu, on tokens x outputs x inputs",
            .forward = &define<LinearSwiglu>(),
            .backward = nullptr,
            .options = {},
            .arguments = linear_swiglu_arguments,
            .standard_cpu_cases = cases_of({"64x768x256"}),
            .standard_gpu_cases = cases_of({"16x14336x4096", "2048x3072x1024"}, BF16),
            .edge_cases = gemm_edge_cases(),
            .gpu_edge_cases = gpu_gemm_edge_cases(),
            .case_of = linear_case});

}  // namespace
}  // namespace flbench::spec::of_linear
