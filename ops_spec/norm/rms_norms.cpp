// SPDX-License-Identifier: Apache-2.0
// rms_norm: x rstd weight over the last dimensions, with rstd = 1 / sqrt(mean(x^2) + eps).
// add_rms_norm: the same of x + residual, which is rounded to their type and also returned.
//
// Kernels see contiguous [rows, width, 1] tensors, a [width] weight, and an f32 [rows] rstd. The
// forwards get one scalar, eps.
//   rms_norm                inputs x, weight?                    outputs y, rstd
//   rms_norm_backward       inputs dy, x, weight?, rstd          outputs dx, dweight?
//   add_rms_norm            inputs x, residual, weight?          outputs y, sum, rstd
//   add_rms_norm_backward   inputs dy, sum, dsum, weight?, rstd  outputs dx, dweight?
#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/_fused_rms_norm.h>
#include <ATen/ops/rms_norm.h>

#include "backends/device/flagos.h"
#include "ops_spec/common/decomposition.h"
#include "ops_spec/norm/norms.h"

namespace flbench::spec::of_rms_norms {
namespace {

constexpr double STANDARD_EPS = 1e-6;

double eps_of(const c10::IValue& eps, const at::Tensor& x) {
  return eps.isNone() ? epsilon(at::toOpMathType(x.scalar_type())) : eps.toDouble();
}

/// In the type of `x`.
at::Tensor rstd_of(const at::Tensor& x, const c10::IValue& shape, double eps) {
  return (NormShape(x, shape).row_mean(x.square()) + eps).rsqrt();
}

at::Tensor stock_norm(const at::Tensor& x, const c10::IValue& shape, const at::Tensor& weight,
                      const c10::IValue& eps) {
  return at::rms_norm_symint(x, shape.toSymIntVector(),
                             weight.defined() ? std::optional(weight) : std::nullopt,
                             eps.toOptional<double>());
}

template <bool ADDS>
class Backward final : public NormPrimitive {
 public:
  static constexpr size_t DY = 0, X = 1, SHAPE = 2, RSTD = 3, WEIGHT = 4, EPS = 5, MASK = 6,
                          DSUM = 7;

  Backward()
      : NormPrimitive({ADDS ? "add_rms_norm_backward" : "rms_norm_backward",
                       std::string("(Tensor grad_out, Tensor input, SymInt[] normalized_shape, "
                                   "Tensor rstd, Tensor? weight, float? eps, bool[2] output_mask") +
                           (ADDS ? ", Tensor grad_sum" : "") + ") -> (Tensor, Tensor)"}) {}

  Typed typed(Args args) const override {
    return {args[X].toTensor(), {tensor_or_none(args[WEIGHT])}};
  }

  const char* unsupported_reason(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    const char* reason = unless_well_typed(args);
    if (ADDS && reason == nullptr) reason = unless_alike(args[DSUM].toTensor(), x);
    return reason != nullptr ? reason : unless_alike(args[DY].toTensor(), x);
  }

  Tensors allocate(Args args) const override {
    const NormShape shape(args[X].toTensor(), args[SHAPE]);
    const at::Tensor weight = tensor_or_none(args[WEIGHT]);
    shape.check(name(), {weight});
    shape.check_statistic(name(), args[RSTD].toTensor());
    const auto wanted = args[MASK].to<std::array<bool, 2>>();
    return {wanted[0] ? shape.new_rows() : at::Tensor(), shape.new_gradient(weight, wanted[1])};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const NormShape shape(args[X].toTensor(), args[SHAPE]);
    Operands all{{shape.as_rows(args[DY].toTensor()), shape.as_rows(args[X].toTensor())},
                 {shape.as_rows(outputs[0]), as_vector(outputs[1])}};
    if (ADDS) all.inputs.push_back(shape.as_rows(args[DSUM].toTensor()));
    all.inputs.push_back(as_vector(tensor_or_none(args[WEIGHT])));
    all.inputs.push_back(as_f32_vector(args[RSTD].toTensor()));
    return all;
  }

  /// rstd is worked out again, so that second derivatives see how it depends on x.
  Tensors stock(Args args) const override {
    const at::Tensor& given = args[X].toTensor();
    const at::Tensor x = given.to(at::toOpMathType(given.scalar_type()));
    const auto [dx, dweight] =
        gradients(args, x, rstd_of(x, args[SHAPE], eps_of(args[EPS], given)));
    const at::Tensor weight = tensor_or_none(args[WEIGHT]);
    const auto wanted = args[MASK].to<std::array<bool, 2>>();
    return {wanted[0] ? dx.to(given.scalar_type()).contiguous() : at::Tensor(),
            wanted[1] && weight.defined() ? dweight.to(weight.scalar_type()).contiguous()
                                          : at::Tensor()};
  }

  std::optional<Tape> record_stock(Args args) const override {
    const at::Tensor x = leaf(args[X]);
    const at::Tensor weight = leaf(args[WEIGHT]);
    Tape tape{{stock_norm(x, args[SHAPE], weight, args[EPS])}, {args[DY].toTensor()}, {x, weight}};
    if (ADDS) {
      tape.outputs.push_back(x);
      tape.seeds.push_back(args[DSUM].toTensor());
    }
    return tape;
  }

  void recompute_saved(Stack& args) const override {
    args[RSTD] = std::get<1>(at::_fused_rms_norm(args[X].toTensor(), args[SHAPE].toIntVector(), {},
                                                 args[EPS].toOptional<double>()));
  }

  std::vector<Reference> reference(Args args) const override {
    const at::Tensor& given = args[X].toTensor();
    if (given.numel() == 0) return zeros(allocate(args));
    const at::Tensor x = given.to(at::kDouble);
    const at::Tensor rstd = args[RSTD].toTensor().to(at::kDouble);
    const auto [dx, dweight] = gradients(args, x, rstd);
    const NormShape shape(x, args[SHAPE]);
    const at::Tensor dy = args[DY].toTensor().to(at::kDouble).abs();
    const at::Tensor g = dy * exact_or(args[WEIGHT], 1, x).abs();
    const at::Tensor size = x.abs() * rstd;
    // Where x is far from zero on average, the terms of the row's sum may all have one sign.
    at::Tensor tolerance = rstd * (g + size * shape.row_mean(g * size)) * (8 * F32_EPSILON);
    // PyTorch stores the norm's gradient before it adds the other.
    if (ADDS) tolerance += storing_error(dx - args[DSUM].toTensor(), given.scalar_type());
    const at::Tensor terms = shape.column_sum(dy * size);
    const double drift =
        given.is_cpu() ? 0 : stock_column_error(given);  // a CPU's is composed in fp32
    return {{dx, tolerance}, {dweight, terms * (8 * F32_EPSILON), terms * drift}};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    return NormShape(args[X].toTensor(), args[SHAPE]).slicing({DY, X, RSTD, DSUM}, {1});
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    return {(ADDS ? 4.0 : 3.0) * static_cast<double>(x.nbytes()),
            10.0 * static_cast<double>(x.numel())};
  }

 private:
  /// In the type of `x`.
  static std::pair<at::Tensor, at::Tensor> gradients(Args args, const at::Tensor& x,
                                                     const at::Tensor& rstd) {
    const NormShape shape(x, args[SHAPE]);
    const at::Tensor dy = args[DY].toTensor().to(x.scalar_type());
    const at::Tensor g = dy * exact_or(args[WEIGHT], 1, x);
    const at::Tensor normalized = x * rstd;
    const at::Tensor dx = rstd * (g - normalized * shape.row_mean(g * normalized));
    return {ADDS ? dx + args[DSUM].toTensor() : dx, shape.column_sum(dy * normalized)};
  }
};

template <bool ADDS>
class Forward final : public NormPrimitive {
 public:
  static constexpr size_t X = 0, RESIDUAL = 1, SHAPE = ADDS ? 2 : 1, WEIGHT = SHAPE + 1,
                          EPS = SHAPE + 2;

  Forward() : NormPrimitive(declare(define<Backward<ADDS>>())) {}

  Typed typed(Args args) const override {
    return {args[X].toTensor(), {tensor_or_none(args[WEIGHT])}};
  }

  const char* unsupported_reason(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    const char* reason = unless_well_typed(args);
    return ADDS && reason == nullptr ? unless_alike(x, args[RESIDUAL].toTensor()) : reason;
  }

  Tensors allocate(Args args) const override {
    const NormShape shape(args[X].toTensor(), args[SHAPE]);
    shape.check(name(), {tensor_or_none(args[WEIGHT])});
    // PyTorch's result is contiguous, unless its input is channels-last.
    const at::Tensor& x = args[X].toTensor();
    const at::MemoryFormat format = x.suggest_memory_format();
    const auto new_rows = [&] {
      return format == at::MemoryFormat::Contiguous ? shape.new_rows() : at::empty_like(x, format);
    };
    if (ADDS) return {new_rows(), new_rows(), shape.new_statistic()};
    return {new_rows(), shape.new_statistic()};
  }

  /// PyTorch's CPU composition saves an f32 copy of a 16-bit input, which is then free to change.
  void prepare_composite_call(Stack& args) const override {
    if (device::backing_type() == c10::kCPU && args[X].toTensor().element_size() == 2)
      save_a_copy(args[X]);
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const at::Tensor& x = args[X].toTensor();
    const NormShape shape(x, args[SHAPE]);
    Operands all{
        {shape.as_rows(x)}, {shape.as_rows(outputs[0])}, {as_scalar(eps_of(args[EPS], x))}};
    if (ADDS) {
      all.inputs.push_back(shape.as_rows(args[RESIDUAL].toTensor()));
      all.outputs.push_back(shape.as_rows(outputs[1]));
    }
    all.inputs.push_back(as_vector(tensor_or_none(args[WEIGHT])));
    for (size_t i = 0; i < all.outputs.size(); ++i) {
      if (!outputs[i].is_contiguous()) all.copied_results.push_back(i);
    }
    all.outputs.push_back(as_vector(outputs.back()));
    return all;
  }

  Tensors stock(Args args) const override {
    const at::Tensor x = source(args);
    const at::Tensor weight = tensor_or_none(args[WEIGHT]);
    Tensors results(2);
    if (unsupported_reason(args) != nullptr || reason_to_decompose(args) != nullptr) {
      // No backward of ours will want rstd.
      results = {stock_norm(x, args[SHAPE], weight, args[EPS]), x.new_empty({0})};
    } else {
      NormShape(x, args[SHAPE]).check(name(), {weight});
      // PyTorch's fused kernel takes one dtype.
      const at::Tensor wide = kernel_part(args) != nullptr ? x.to(at::kFloat) : x;
      std::tie(results[0], results[1]) = at::_fused_rms_norm(wide, args[SHAPE].toIntVector(),
                                                             args[WEIGHT].toOptional<at::Tensor>(),
                                                             args[EPS].toOptional<double>());
      results[0] = results[0].to(x.scalar_type());
    }
    if (ADDS) results.insert(results.begin() + 1, x);
    return results;
  }

  std::vector<Reference> reference(Args args) const override {
    if (args[X].toTensor().numel() == 0) return zeros(allocate(args));
    const at::Tensor stored = source(args);
    const at::Tensor x = stored.to(at::kDouble);
    const at::Tensor rstd = rstd_of(x, args[SHAPE], eps_of(args[EPS], stored));
    const at::Tensor y = x * rstd * exact_or(args[WEIGHT], 1, x);
    const double error = squares_error(NormShape(x, args[SHAPE]).width());
    std::vector<Reference> all = {{y, y.abs() * error}, {rstd, rstd * error}};
    if (!ADDS) return all;
    // torch.compile normalizes the sum before it is rounded.
    all[0].stock_tolerance = storing_error(y, stored.scalar_type());
    all.insert(all.begin() + 1, Reference{x});
    return all;
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    return NormShape(args[X].toTensor(), args[SHAPE]).slicing({X, ADDS ? RESIDUAL : X});
  }

  Work work(Args args) const override {
    const at::Tensor& x = args[X].toTensor();
    return {(ADDS ? 4.0 : 2.0) * static_cast<double>(x.nbytes()),
            (ADDS ? 5.0 : 4.0) * static_cast<double>(x.numel())};
  }

 private:
  static at::Tensor source(Args args) {
    return ADDS ? args[X].toTensor() + args[RESIDUAL].toTensor() : args[X].toTensor();
  }

  static Declaration declare(const Primitive& backward) {
    const std::string rest = "SymInt[] normalized_shape, Tensor? weight=None, float? eps=None) -> ";
    Derivative derivative{&backward,
                          {{Source::Gradient, 0},
                           ADDS ? Source{Source::Result, 1} : Source{Source::Argument, X},
                           {Source::Argument, SHAPE},
                           {Source::Result, ADDS ? 2 : 1},
                           {Source::Argument, WEIGHT},
                           {Source::Argument, EPS},
                           {Source::Wanted}},
                          {X, WEIGHT}};
    if (!ADDS) {
      return {"rms_norm",
              "(Tensor input, " + rest + "(Tensor, Tensor)",
              {.name = "rms_norm", .is_composite = true},
              derivative,
              /*saved_results=*/1};
    }
    derivative.arguments.push_back({Source::Gradient, 1});
    derivative.shares_first = RESIDUAL;
    return {"add_rms_norm",
            "(Tensor input, Tensor residual, " + rest + "(Tensor, Tensor, Tensor)",
            {},
            derivative,
            /*saved_results=*/1};
  }
};

template <bool ADDS>
Stack arguments(const Problem& problem, InputMaker& make) {
  const NormInputs in(problem, make);
  const c10::IValue shape = in.normalized_shape;
  const double eps = make.scalar(STANDARD_EPS, OTHER_EPS);
  if (!problem.is_backward()) {
    Stack all = {make.laid_out(in.x), shape, in.weight, eps};
    if (ADDS) all.insert(all.begin() + 1, make.normal());
    return all;
  }
  Stack all = {make.laid_out(make.normal()),
               in.x,
               shape,
               NormShape(in.x, shape).new_statistic(),
               in.weight,
               eps,
               c10::List<bool>({true, !in.weight.isNone()})};
  if (ADDS) all.emplace_back(make.normal());
  return all;
}

/// The cases are Llama 3 8B for one token and for a batch, and Qwen3 0.6B, which also normalizes
/// each 128-wide head.
template <bool ADDS>
bool define_norm(const char* summary) {
  const Primitive& forward = define<Forward<ADDS>>();
  Operator op{.summary = summary,
              .forward = &forward,
              .backward = forward.declaration().derivative->backward,
              .options = norm_options(/*has_bias=*/false),
              .arguments = arguments<ADDS>,
              .standard_cpu_cases = cases_of({"1x4096", "2048x1024"}),
              .standard_gpu_cases = cases_of({"1x4096", "8192x1024", "16384x4096"}),
              .edge_cases = norm_edge_cases(),
              .gpu_edge_cases = tall_edge_cases(),
              .value_cases = norm_value_cases(),
              .case_of = norm_case,
              .implied_arguments = {"eps"}};
  if (!ADDS) {
    op.also_stands_for = {"_fused_rms_norm", "_fused_rms_norm_backward"};
    op.standard_cpu_cases.push_back({{"shape", "16384x128"}});
    op.standard_gpu_cases.push_back({{"shape", "131072x128"}});
  }
  return define(std::move(op));
}

[[maybe_unused]] const bool IS_DEFINED =
    define_norm<false>("root mean square normalization, with a weight") &&
    define_norm<true>("rms_norm of x + residual, and that sum");

}  // namespace
}  // namespace flbench::spec::of_rms_norms
