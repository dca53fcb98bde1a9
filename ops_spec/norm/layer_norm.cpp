// SPDX-License-Identifier: Apache-2.0
// layer_norm: (x - mean) rstd weight + bias over the last dimensions, with rstd = 1 / sqrt(variance
// + eps).
//
// Kernels see contiguous [rows, width, 1] tensors, [width] parameters, and f32 [rows] statistics.
//   layer_norm            inputs x, weight?, bias?           outputs y, mean, rstd       scalar eps
//   layer_norm_backward   inputs dy, x, weight?, mean, rstd  outputs dx, dweight?, dbias?
#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/native_layer_norm.h>

#include "ops_spec/norm/norms.h"

namespace flbench::spec::of_layer_norm {
namespace {

constexpr double STANDARD_EPS = 1e-5;

/// PyTorch's CPU kernels keep the statistics in the type of the parameters, or else of the input.
at::Tensor as_aten_keeps(const at::Tensor& statistic, const at::Tensor& like) {
  return statistic.is_cpu() ? statistic.to(like.scalar_type()) : statistic;
}

/// PyTorch's GPU kernels reject f32 parameters beside 16-bit rows, so there stock widens the rows,
/// as autocast would.
bool is_widened(const Primitive& norm, Args args) {
  return norm.kernel_part(args) != nullptr && !args[0].toTensor().is_cpu();
}

const char* unless_aten_takes(const Primitive& norm, Args args) {
  return is_widened(norm, args) ? "PyTorch's GPU kernel takes one dtype" : nullptr;
}

Tensors with_first_as(const at::Tensor& like, Tensors results) {
  if (results[0].defined()) results[0] = results[0].to(like.scalar_type());
  return results;
}

class LayerNormBackward final : public NormPrimitive {
 public:
  enum { DY, X, SHAPE, MEAN, RSTD, WEIGHT, BIAS, MASK };

  LayerNormBackward()
      : NormPrimitive({"layer_norm_backward",
                       "(Tensor grad_out, Tensor input, SymInt[] normalized_shape, Tensor mean, "
                       "Tensor rstd, Tensor? weight, Tensor? bias, bool[3] output_mask) -> "
                       "(Tensor, Tensor, Tensor)",
                       {"native_layer_norm_backward"}}) {}

  Typed typed(Args args) const override {
    return {args[X].toTensor(), {tensor_or_none(args[WEIGHT]), tensor_or_none(args[BIAS])}};
  }

  const char* unsupported_reason(Args args) const override {
    const char* reason = unless_well_typed(args);
    return reason != nullptr ? reason : unless_alike(args[DY].toTensor(), args[X].toTensor());
  }

  const char* aten_unsupported_reason(Args args) const override {
    return unless_aten_takes(*this, args);
  }

  Tensors allocate(Args args) const override {
    const NormShape shape(args[X].toTensor(), args[SHAPE]);
    const Tensors parameters = {tensor_or_none(args[WEIGHT]), tensor_or_none(args[BIAS])};
    shape.check(name(), parameters);
    shape.check_statistic(name(), args[MEAN].toTensor());
    shape.check_statistic(name(), args[RSTD].toTensor());
    const auto wanted = args[MASK].to<std::array<bool, 3>>();
    return {wanted[0] ? shape.new_rows() : at::Tensor(),
            shape.new_gradient(parameters[0], wanted[1]),
            shape.new_gradient(parameters[1], wanted[2])};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const NormShape shape(args[X].toTensor(), args[SHAPE]);
    return {{shape.as_rows(args[DY].toTensor()), shape.as_rows(args[X].toTensor()),
             as_vector(tensor_or_none(args[WEIGHT])), as_f32_vector(args[MEAN].toTensor()),
             as_f32_vector(args[RSTD].toTensor())},
            {shape.as_rows(outputs[0]), as_vector(outputs[1]), as_vector(outputs[2])}};
  }

  Tensors stock(Args args) const override {
    Stack stack = args.vec();
    const at::Tensor weight = tensor_or_none(args[WEIGHT]);
    for (const int place : {MEAN, RSTD}) {
      if (kernel_part(args) != nullptr) break;
      stack[place] =
          as_aten_keeps(args[place].toTensor(), weight.defined() ? weight : args[X].toTensor());
    }
    if (!is_widened(*this, args)) return Primitive::stock(stack);
    for (const int place : {DY, X}) stack[place] = args[place].toTensor().to(at::kFloat);
    return with_first_as(args[X].toTensor(), Primitive::stock(stack));
  }

  void recompute_saved(Stack& args) const override {
    const at::Tensor& x = args[X].toTensor();
    std::tie(std::ignore, args[MEAN], args[RSTD]) =
        at::native_layer_norm(kernel_part(args) != nullptr ? x.to(at::kFloat) : x,
                              args[SHAPE].toIntVector(), {}, {}, STANDARD_EPS);
  }

  std::vector<Reference> reference(Args args) const override {
    if (args[X].toTensor().numel() == 0) return zeros(allocate(args));
    const auto exact = [&](int place) { return args[place].toTensor().to(at::kDouble); };
    const at::Tensor dy = exact(DY);
    const at::Tensor rstd = exact(RSTD);
    const NormShape shape(dy, args[SHAPE]);
    const at::Tensor normalized = (exact(X) - exact(MEAN)) * rstd;
    const at::Tensor g = dy * exact_or(args[WEIGHT], 1, dy);
    // PyTorch's CPU kernel takes the mean out after it has multiplied and summed.
    const at::Tensor size = normalized.abs() + exact(MEAN).abs() * rstd;
    const at::Tensor sums = shape.row_mean(g.abs()) +
                            size * shape.row_mean(g.abs() * normalized.abs()) +
                            normalized.abs() * shape.row_mean(g.abs() * size);
    // That error is a factor of both x and the mean, whose products are rounded before they cancel.
    const at::Tensor cancelled = size.square() * shape.row_mean(g.abs()) * F32_EPSILON;
    const double drift = stock_column_error(args[X].toTensor());
    const at::Tensor weight_terms = shape.column_sum(dy.abs() * size);
    const at::Tensor bias_terms = shape.column_sum(dy.abs());
    return {
        {rstd * (g - shape.row_mean(g) - normalized * shape.row_mean(g * normalized)),
         rstd * (g.abs() + sums) * (8 * F32_EPSILON),
         dy.is_cpu() ? rstd * cancelled * (8 * F32_EPSILON) : at::Tensor()},
        {shape.column_sum(dy * normalized), weight_terms * (8 * F32_EPSILON), weight_terms * drift},
        {shape.column_sum(dy), bias_terms * (8 * F32_EPSILON), bias_terms * drift}};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    return NormShape(args[X].toTensor(), args[SHAPE]).slicing({DY, X, MEAN, RSTD}, {1, 2});
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    return {3.0 * static_cast<double>(x.nbytes()), 13.0 * static_cast<double>(x.numel())};
  }
};

const Primitive& BACKWARD = define<LayerNormBackward>();

class LayerNorm final : public NormPrimitive {
 public:
  enum { X, SHAPE, WEIGHT, BIAS, EPS };

  LayerNorm()
      : NormPrimitive({"layer_norm",
                       "(Tensor input, SymInt[] normalized_shape, Tensor? weight, Tensor? bias, "
                       "float eps) -> (Tensor, Tensor, Tensor)",
                       {"native_layer_norm"},
                       Derivative{&BACKWARD,
                                  {{Source::Gradient, 0},
                                   {Source::Argument, X},
                                   {Source::Argument, SHAPE},
                                   {Source::Result, 1},
                                   {Source::Result, 2},
                                   {Source::Argument, WEIGHT},
                                   {Source::Argument, BIAS},
                                   {Source::Wanted}},
                                  {X, WEIGHT, BIAS}},
                       /*saved_results=*/2}) {}

  Typed typed(Args args) const override {
    return {args[X].toTensor(), {tensor_or_none(args[WEIGHT]), tensor_or_none(args[BIAS])}};
  }

  const char* unsupported_reason(Args args) const override { return unless_well_typed(args); }

  const char* aten_unsupported_reason(Args args) const override {
    return unless_aten_takes(*this, args);
  }

  Tensors allocate(Args args) const override {
    const NormShape shape(args[X].toTensor(), args[SHAPE]);
    shape.check(name(), {tensor_or_none(args[WEIGHT]), tensor_or_none(args[BIAS])});
    return {shape.new_rows(), shape.new_statistic(), shape.new_statistic()};
  }

  void match_aten(Args args, Tensors& results, c10::DeviceType backing) const override {
    if (backing != c10::kCPU || kernel_part(args) != nullptr) return;
    for (const int i : {1, 2}) results[i] = converted(results[i], results[0].scalar_type());
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const NormShape shape(args[X].toTensor(), args[SHAPE]);
    return {{shape.as_rows(args[X].toTensor()), as_vector(tensor_or_none(args[WEIGHT])),
             as_vector(tensor_or_none(args[BIAS]))},
            {shape.as_rows(outputs[0]), as_vector(outputs[1]), as_vector(outputs[2])},
            {as_scalar(args[EPS].toDouble())}};
  }

  Tensors stock(Args args) const override {
    Stack stack = args.vec();
    if (is_widened(*this, args)) stack[X] = args[X].toTensor().to(at::kFloat);
    Tensors results = with_first_as(args[X].toTensor(), Primitive::stock(stack));
    for (const int i : {1, 2})
      results[i] = results[i].to(at::toOpMathType(results[i].scalar_type()));
    return results;
  }

  std::vector<Reference> reference(Args args) const override {
    if (args[X].toTensor().numel() == 0) return zeros(allocate(args));
    const at::Tensor x = args[X].toTensor().to(at::kDouble);
    const NormShape shape(x, args[SHAPE]);
    const at::Tensor weight = exact_or(args[WEIGHT], 1, x);
    const at::Tensor bias = exact_or(args[BIAS], 0, x);
    const at::Tensor mean = shape.row_mean(x);
    const at::Tensor rstd = (shape.row_mean((x - mean).square()) + args[EPS].toDouble()).rsqrt();
    const at::Tensor scaled = (x - mean) * rstd * weight;
    // The row may be summed in any order. The mean's error is a share of the deviation, and it
    // carries into the variance. But a mean lies among its values: a constant row has no deviation
    // that could excuse an error.
    const at::Tensor size = shape.row_mean(x.abs());
    const at::Tensor mean_error =
        (size * summing_error(shape.width())).minimum((x - mean).abs().amax(shape.dims(), true));
    const at::Tensor rstd_error = (size * (8 * F32_EPSILON)).minimum(mean_error) * rstd +
                                  (mean_error * rstd).square() + squares_error(shape.width());
    // PyTorch is exact there only in f32 on a CPU. Its GPU kernel rounds as it merges partial
    // means, and its 16-bit CPU kernel scales the row and the mean before it subtracts them.
    const bool is_stock_exact = x.is_cpu() && args[X].toTensor().element_size() == 4;
    const at::Tensor stock_error =
        (size * (8 * F32_EPSILON) - mean_error).relu() * (is_stock_exact ? 0 : 1);
    return {
        {scaled + bias,
         scaled.abs() * rstd_error + weight.abs() * mean_error * rstd + bias.abs() * F32_EPSILON,
         weight.abs() * stock_error * rstd},
        {mean, mean_error, stock_error},
        {rstd, rstd * rstd_error, rstd * stock_error * rstd}};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    return NormShape(args[X].toTensor(), args[SHAPE]).slicing({X});
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    return {2.0 * static_cast<double>(x.nbytes()), 8.0 * static_cast<double>(x.numel())};
  }
};

const Primitive& FORWARD = define<LayerNorm>();

Stack arguments(const Problem& problem, InputMaker& make) {
  const NormInputs in(problem, make);
  if (!problem.is_backward()) {
    return {make.laid_out(in.x), in.normalized_shape, in.weight, in.bias,
            make.scalar(STANDARD_EPS, OTHER_EPS)};
  }
  const c10::IValue shape = in.normalized_shape;
  const auto statistic = [&] {
    return as_aten_keeps(NormShape(in.x, shape).new_statistic(),
                         in.weight.isNone() ? in.x : in.weight.toTensor());
  };
  return {make.laid_out(make.normal()),
          in.x,
          shape,
          statistic(),
          statistic(),
          in.weight,
          in.bias,
          c10::List<bool>({true, !in.weight.isNone(), !in.bias.isNone()})};
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "layer normalization, with weight and bias",
    .forward = &FORWARD,
    .backward = &BACKWARD,
    .options = norm_options(/*has_bias=*/true),
    .arguments = arguments,
    // GPT-2 for one token and for a batch, and a 4096-wide model.
    .standard_cpu_cases = cases_of({"1x768", "4096x768"}),
    .standard_gpu_cases = cases_of({"1x768", "16384x768", "16384x4096"}),
    .edge_cases = norm_edge_cases(),
    .gpu_edge_cases = tall_edge_cases(),
    .value_cases = norm_value_cases(),
    .case_of = norm_case,
});

}  // namespace
}  // namespace flbench::spec::of_layer_norm
