// SPDX-License-Identifier: Apache-2.0
// linear: input weight' + bias.
//
// Kernels see the form that ops_spec/matmul/kernel_operands.h describes.
#include "ops_spec/matmul/linear.h"

#include <ATen/ops/linear.h>

#include "ops_spec/common/layouts.h"

namespace flbench::spec {

const char* LinearPrimitive::unsupported_reason(Args args) const {
  const at::Tensor& x = args[INPUT].toTensor();
  const at::Tensor& weight = args[WEIGHT].toTensor();
  const at::Tensor third = tensor_or_none(args[THIRD]);
  if (x.dim() < 1 || weight.dim() != 2 || x.sym_size(-1) != weight.sym_size(1) ||
      (third.defined() && third.sym_sizes() != weight.sym_sizes().slice(0, is_gated() ? 2 : 1))) {
    return "the shapes are not [..., k], [n, k] and a bias of [n], or a second weight";
  }
  return unless_one_float_type(x, {weight, third});
}

Tensors LinearPrimitive::allocate(Args args) const {
  const at::Tensor& x = args[INPUT].toTensor();
  c10::SymDimVector sizes(x.sym_sizes());
  sizes.back() = args[WEIGHT].toTensor().sym_size(0);
  Tensors results;
  for (size_t i = 0; i <= declaration().saved_results; ++i)
    results.push_back(new_tensor(sizes, x.options()));
  return results;
}

Terms LinearPrimitive::terms(Args args) const {
  const auto operand = [&](int place) { return args[place].toTensor().t().unsqueeze(0); };
  return {.a = as_matrix(args[INPUT].toTensor()).unsqueeze(0),
          .b = operand(WEIGHT),
          .addend = is_gated() ? at::Tensor() : tensor_or_none(args[THIRD]),
          .activation = activation(args),
          .up = is_gated() ? operand(THIRD) : at::Tensor()};
}

Operands LinearPrimitive::operands(Args args, const Tensors& outputs) const {
  const at::Tensor& x = args[INPUT].toTensor();
  if (!x.is_contiguous()) return GemmPrimitive::operands(args, outputs);
  const int64_t n = outputs[0].size(-1);
  const int64_t m = outputs[0].numel() / n;
  const int64_t k = x.size(-1);
  const auto weight = [&](int place) {
    const at::Tensor& given = args[place].toTensor();
    return Operand{given, {1, k, n}, {0, given.stride(1), given.stride(0)}};
  };
  Operands all = gemm_outputs(outputs, {1, m, n}, 1, 1, activation(args));
  all.inputs.resize(matmul::Product::ENDS + 1);
  all.inputs[matmul::Product::A] = {x, {1, m, k}, {m * k, k, 1}};
  all.inputs[matmul::Product::B] = weight(WEIGHT);
  if (is_gated()) {
    all.inputs[matmul::Product::UP] = weight(THIRD);
  } else if (const at::Tensor bias = tensor_or_none(args[THIRD]); bias.defined()) {
    all.inputs[matmul::Product::ADDEND] = {bias, {1, m, n}, {0, 0, bias.stride(0)}};
  }
  return all;
}

Tensors LinearPrimitive::stock(Args args) const {
  return {at::linear(args[INPUT].toTensor(), args[WEIGHT].toTensor(),
                     is_gated() ? at::Tensor() : tensor_or_none(args[THIRD]))};
}

std::optional<RowSlicing> LinearPrimitive::row_slicing(Args args) const {
  return by_rows(args, {INPUT}, args[INPUT].toTensor().dim() - 1);
}

at::Tensor make_weight(const GemmShape& shape, InputMaker& make) {
  return make.placed(
      make.normal({shape.n, shape.k}).mul_(1 / std::sqrt(std::max<int64_t>(shape.k, 1))));
}

at::Tensor make_rows(const GemmShape& shape, InputMaker& make, int64_t width) {
  std::vector<int64_t> sizes = shape.batch;
  sizes.insert(sizes.end(), {shape.m, width});
  return make.laid_out(make.normal(sizes));
}

Stack make_linear_arguments(const Problem& problem, InputMaker& make) {
  const GemmShape s(problem);
  const at::Tensor x = make_rows(s, make, s.k);
  const at::Tensor weight = make_weight(s, make);
  return {
      x, weight,
      problem.option("bias") == "yes" ? c10::IValue(make.placed(make.normal(s.n))) : c10::IValue()};
}

namespace of_linear {
namespace {

struct LinearGradients final : GemmGradients {
  LinearGradients()
      : GemmGradients({"linear_backward",
                       "(Tensor grad_output, Tensor input, Tensor weight, Tensor? bias, bool[3] "
                       "output_mask) -> "
                       "(Tensor, Tensor, Tensor)"},
                      {.has_addend = true, .is_linear = true}) {}
};

const Primitive& BACKWARD = define<LinearGradients>();

struct Linear final : LinearPrimitive {
  Linear()
      : LinearPrimitive({"linear",
                         "(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor",
                         {},
                         Derivative{&BACKWARD,
                                    {{Source::Gradient, 0},
                                     {Source::Multiplier, INPUT, WEIGHT},
                                     {Source::Multiplier, WEIGHT, INPUT},
                                     {Source::ShapeOfArgument, THIRD},
                                     {Source::Wanted}},
                                    {INPUT, WEIGHT, THIRD}}}) {}

  bool is_ahead_on_hopper(Args args) const override {
    const at::Tensor& x = args[INPUT].toTensor();
    const at::Tensor& weight = args[WEIGHT].toTensor();
    const std::optional<int64_t> inputs = x.sym_numel().maybe_as_int();
    const std::optional<int64_t> weights = weight.sym_numel().maybe_as_int();
    if (!inputs || !weights || *weights > matmul::SMALL_WEIGHT || weight.dim() != 2) return false;
    const auto has_vector_rows = [](const at::Tensor& tensor) {
      return tensor.is_contiguous() && tensor.sym_storage_offset() % 8 == 0;
    };
    const int64_t k = weight.size(1);
    return *inputs <= matmul::FEWEST_ROWS * k && k % 8 == 0 && has_vector_rows(x) &&
           has_vector_rows(weight);
  }

  /// On the device, linear arrives as mm or addmm.
  std::string_view tuned_as(Args args) const override {
    return tensor_or_none(args[THIRD]).defined() ? "addmm" : "mm";
  }
};

Stack arguments(const Problem& problem, InputMaker& make) {
  Stack all = make_linear_arguments(problem, make);
  if (!problem.is_backward()) return all;
  const GemmShape s(problem);
  all.insert(all.begin(), make_rows(s, make, s.n));
  all.emplace_back(c10::List<bool>({true, true, true}));
  return all;
}

// The standard cases are the feed-forward layers of Llama 3 8B and GPT-2.
[[maybe_unused]] const bool IS_DEFINED =
    define({.summary = "a linear layer, on tokens x outputs x inputs",
            .forward = &define<Linear>(),
            .backward = &BACKWARD,
            .options = {{"bias", "no", {"no", "yes"}}},
            .arguments = arguments,
            .standard_cpu_cases = cases_of({"1x3072x768", "64x768x256"}),
            .standard_gpu_cases =
                cases_of({"1x14336x4096", "16x14336x4096", "2048x3072x768"}, {{"dtype", "bf16"}}),
            .edge_cases = gemm_edge_cases({{"bias", "yes"}}),
            .gpu_edge_cases = gpu_gemm_edge_cases({{"bias", "yes"}}),
            .case_of = linear_case});

}  // namespace
}  // namespace of_linear
}  // namespace flbench::spec
