// SPDX-License-Identifier: Apache-2.0
// linear_cross_entropy: cross_entropy(linear(input, weight, bias), target), as an f32 loss, without
// the full logits. The backward has to form the logits again, so it also returns the loss: a
// training step calls it alone, and the harness times it against stock's forward and backward.
#include <ATen/OpMathType.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/linear.h>
#include <fmt/format.h>

#include "ops_spec/cross_entropy/projection.h"

namespace flbench::spec {

void Projection::check() const {
  const std::string op = "linear_cross_entropy";
  TORCH_CHECK(input.dim() == 2 && weight.dim() == 2 && input.sym_size(1) == weight.sym_size(1), op,
              ": the input has shape ", input.sym_sizes(), " and the weight ", weight.sym_sizes(),
              "; give [tokens, hidden] and [classes, hidden]");
  TORCH_CHECK(!bias.defined() || bias.sym_sizes() == weight.sym_sizes().slice(0, 1), op,
              ": the bias has shape ", bias.sym_sizes(), "; give one for each of ",
              weight.sym_size(0), " classes");
  loss.check(op, input.sym_sizes().slice(0, 1), weight.sym_size(0));
}

std::array<bool, 3> Projection::wanted(Args args) const {
  const c10::SymIntArrayRef given = args[DLOSS].toTensor().sym_sizes();
  TORCH_CHECK(given == (loss.is_reduced() ? c10::SymIntArrayRef() : loss.target.sym_sizes()),
              "linear_cross_entropy_backward: a gradient of shape ", given,
              " does not suit the loss");
  auto flags = args[MASK].to<std::array<bool, 3>>();
  flags[2] = flags[2] && bias.defined();
  return flags;
}

at::Tensor Projection::reduce(const at::Tensor& losses, const at::Tensor& total_weight) const {
  if (!loss.is_reduced()) return losses;
  return loss.reduction == cross_entropy::MEAN ? losses.sum() / total_weight : losses.sum();
}

namespace of_linear_cross_entropy {
namespace {

using P = Projection;

std::optional<at::Tensor> optional(const at::Tensor& tensor) {
  return tensor.defined() ? std::optional(tensor) : std::nullopt;
}

at::Tensor logits_of(const Projection& p) {
  return at::linear(p.input, p.weight, optional(p.bias));
}

at::Tensor stock_loss(const Projection& p) {
  const at::Tensor loss =
      at::cross_entropy_loss(logits_of(p), p.loss.target, optional(p.loss.weights),
                             p.loss.reduction, p.loss.ignore_index, p.loss.smoothing);
  return loss.to(at::toOpMathType(loss.scalar_type()));
}

/// A call in fp64.
struct Exact {
  Exact(Args slice, Args all)
      : p(slice), whole(Projection(all).loss), dtype(p.input.scalar_type()) {
    for (at::Tensor* tensor : {&p.input, &p.weight, &p.bias}) {
      if (tensor->defined()) *tensor = tensor->to(at::kDouble);
    }
    logits = logits_of(p);
    error = logits.new_zeros(logits.size(0));
    if (logits.numel() == 0) return;
    // The logits are stored in the inputs' type, after a sum whose terms Cauchy-Schwarz bounds.
    error = logits.abs().amax(-1) * (epsilon(dtype) / 2) +
            p.input.norm(2, -1) * p.weight.norm(2, -1).max() * (4 * F32_EPSILON);
  }

  Reference loss() const { return p.loss.exact_loss(logits, whole, dtype, error); }

  Projection p;
  Loss whole;
  at::ScalarType dtype;
  at::Tensor logits;
  at::Tensor error;  ///< Of each row's logits.
};

class Projected : public Primitive {
 public:
  using Primitive::Primitive;

  const char* unsupported_reason(Args args) const override {
    const Projection p(args);
    const char* reason = unless_one_float_type(p.input, {p.weight, p.bias});
    return reason != nullptr ? reason : p.loss.unsupported_reason(p.input);
  }

  Operands operands(Args /*args*/, const Tensors& /*outputs*/) const override {
    TORCH_CHECK(false, name(), " takes no plain kernel; add a variant with register_rival");
  }

  std::vector<Reference> reference(Args args) const override {
    return reference_of_slice(args, args);
  }

 protected:
  static at::Tensor new_loss(const Projection& p) {
    p.check();
    return new_tensor(p.loss.is_reduced() ? c10::SymIntArrayRef() : p.loss.target.sym_sizes(),
                      p.input.options().dtype(at::kFloat));
  }

  /// Every slice handles the whole weight, so slices are made eight times the usual size.
  static RowSlicing by_tokens(Args args, std::vector<size_t> summed, size_t loss_result) {
    const Projection p(args);
    if (p.loss.is_reduced()) summed.push_back(loss_result);
    return {{P::TARGET, P::INPUT, P::DLOSS}, 1, p.weight.size(0) / 8 + 1, std::move(summed)};
  }

  static Work products(Args args, double count, double passes) {
    const Projection p(args);
    return {passes * static_cast<double>(p.input.nbytes() + p.weight.nbytes()),
            2 * count * static_cast<double>(p.input.numel() * p.weight.size(0)),
            p.input.scalar_type()};
  }
};

class Backward final : public Projected {
 public:
  Backward()
      : Projected(
            {"linear_cross_entropy_backward",
             "(Tensor input, Tensor weight, Tensor target, Tensor? bias, Tensor? "
             "class_weight, int reduction, SymInt ignore_index, float label_smoothing, Tensor "
             "grad_output, bool[3] output_mask, ScalarType grad_dtype) -> (Tensor, Tensor, "
             "Tensor, Tensor)"}) {}

  Tensors allocate(Args args) const override {
    const Projection p(args);
    const at::Tensor loss = new_loss(p);
    const at::TensorOptions options = p.input.options().dtype(args[P::GRAD_DTYPE].toScalarType());
    const auto wanted = p.wanted(args);
    Tensors results;
    for (const at::Tensor& source : {p.input, p.weight, p.bias}) {
      results.push_back(wanted[results.size()] ? new_tensor(source.sym_sizes(), options)
                                               : at::Tensor());
    }
    results.push_back(loss);
    return results;
  }

  Tensors stock(Args args) const override {
    const Projection p(args);
    const at::ScalarType wide = at::toOpMathType(p.input.scalar_type());
    const at::Tensor factors =
        p.loss.row_factors(args[P::DLOSS].toTensor(), p.loss.total_weight(wide));
    const at::Tensor d = p.loss.gradient(logits_of(p).to(wide), factors);
    const at::ScalarType dtype = args[P::GRAD_DTYPE].toScalarType();
    const auto wanted = p.wanted(args);
    return {wanted[0] ? d.mm(p.weight.to(wide)).to(dtype) : at::Tensor(),
            wanted[1] ? d.t().mm(p.input.to(wide)).to(dtype) : at::Tensor(),
            wanted[2] ? d.sum(0).to(dtype) : at::Tensor(), stock_loss(p)};
  }

  bool includes_forward() const override { return true; }

  std::optional<Tape> record_stock(Args args) const override {
    Projection p(args);
    p.input = leaf(p.input);
    p.weight = leaf(p.weight);
    p.bias = leaf(p.bias);
    return Tape{{stock_loss(p)}, {args[P::DLOSS].toTensor()}, {p.input, p.weight, p.bias}};
  }

  std::vector<Reference> reference_of_slice(Args slice, Args all) const override {
    const Exact exact(slice, all);
    const Projection& p = exact.p;
    const at::Tensor factors =
        p.loss.row_factors(slice[P::DLOSS].toTensor(), exact.whole.total_weight(at::kDouble));
    auto [d, tolerance, stock] =
        p.loss.exact_gradient(exact.logits, factors, exact.dtype, exact.error);
    // The GEMMs take the gradient as it is stored, and add up a row or a column of it.
    const int64_t terms = std::max(exact.whole.target.numel(), d.size(1));
    tolerance += storing_error(d, exact.dtype) + d.abs() * summing_error(terms);
    const at::Tensor weight = p.weight.abs();
    const at::Tensor input = p.input.abs();
    return {{d.mm(p.weight), tolerance.mm(weight), stock.mm(weight)},
            {d.t().mm(p.input), tolerance.t().mm(input), stock.t().mm(input)},
            {d.sum(0), tolerance.sum(0), stock.sum(0)},
            exact.loss()};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override {
    return by_tokens(args, {1, 2}, 3);
  }

  Work work(Args args) const override { return products(args, 3, 2); }
};

const Primitive& BACKWARD = define<Backward>();

Derivative derivative() {
  Derivative result{&BACKWARD, {}, {P::INPUT, P::WEIGHT, P::BIAS}};
  for (size_t place = 0; place < P::DLOSS; ++place) {
    result.arguments.push_back({Source::Argument, place});
  }
  result.arguments.insert(
      result.arguments.end(),
      {{Source::Gradient, 0}, {Source::Wanted}, {Source::DtypeOfArgument, P::INPUT}});
  return result;
}

class Forward final : public Projected {
 public:
  Forward()
      : Projected({"linear_cross_entropy",
                   "(Tensor input, Tensor weight, Tensor target, Tensor? bias=None, " +
                       loss_settings_schema("class_weight") + ") -> Tensor",
                   {},
                   derivative()}) {}

  Tensors allocate(Args args) const override { return {new_loss(Projection(args))}; }

  Tensors stock(Args args) const override { return {stock_loss(Projection(args))}; }

  std::vector<Reference> reference_of_slice(Args slice, Args all) const override {
    return {Exact(slice, all).loss()};
  }

  std::optional<RowSlicing> row_slicing(Args args) const override { return by_tokens(args, {}, 0); }

  Work work(Args args) const override { return products(args, 1, 1); }
};

const Primitive& FORWARD = define<Forward>();

/// A shape is that of the logits. The layout is the input's.
Stack arguments(const Problem& problem, InputMaker& make) {
  const int64_t hidden = problem.integer_option("hidden");
  if (hidden < 1 || hidden > 1 << 20) {
    throw std::invalid_argument(fmt::format("hidden is {}; give 1 to {}", hidden, 1 << 20));
  }
  const int64_t classes = problem.shape().back();
  const at::Tensor target = make_target(problem, make).flatten();
  const at::Tensor x = make.normal({target.numel(), hidden});
  const at::Tensor weight = make.normal({classes, hidden}).mul_(1 / std::sqrt(hidden));
  if (classes > 0 && !x.is_meta())
    x.add_(weight.index_select(0, target.clamp_min(0)), target_lead(problem));
  if (problem.option("values") == "wide") x.mul_(30);
  Stack all = {make.laid_out(x), make.placed(weight), target,
               problem.option("bias") == "yes" ? c10::IValue(make.normal(classes)) : c10::IValue()};
  std::ranges::copy(make_loss_settings(problem, make), std::back_inserter(all));
  if (!problem.is_backward()) return all;
  const at::Tensor dloss = make_loss_gradient(problem, make).to(at::kFloat);
  all.insert(all.end(), {problem.option("reduction") == "none" ? dloss.flatten() : dloss,
                         c10::List<bool>({true, true, true}), problem.dtype()});
  return all;
}

std::vector<Option> options() {
  std::vector<Option> all = loss_options();
  all.insert(all.end(), {{"hidden", "32", {}},
                         {"bias", "no", {"no", "yes"}},
                         {"values", "normal", {"normal", "wide"}}});
  return all;
}

std::optional<Params> projection_case(const RecordedCall& call) {
  std::optional<Params> params = loss_case(call, "class_weight");
  const auto* x = call.first<TensorShape>();
  const TensorShape* weight = call.tensor({"weight"});
  if (!params || x->dim() == 0 || weight == nullptr || weight->dim() == 0) return std::nullopt;
  const int64_t tokens = c10::multiply_integers(x->sizes.begin(), x->sizes.end() - 1);
  params->erase("layout");
  (*params)["shape"] = shape_name({tokens, weight->size(0)});
  (*params)["hidden"] = std::to_string(x->size(-1));
  (*params)["bias"] = yes_or_no(call.has("bias"));
  return params;
}

[[maybe_unused]] const bool IS_DEFINED = define({
    .summary = "an output projection and its cross entropy, on [tokens, classes]; the backward "
               "includes the forward",
    .forward = &FORWARD,
    .backward = &BACKWARD,
    .options = options(),
    .arguments = arguments,
    // GPT-2's head, on a CPU with a twelfth of its width; and Qwen3 0.6B's.
    .standard_cpu_cases = cases_of({"1x50257", "128x50257"}, {{"hidden", "64"}}),
    .standard_gpu_cases = {{{"shape", "1x50257"}, {"hidden", "768"}},
                           {{"shape", "2048x50257"}, {"hidden", "768"}},
                           {{"shape", "8192x151936"}, {"hidden", "1024"}, {"dtype", "bf16"}}},
    .edge_cases = loss_edge_cases({"37x5", "1100x301"}) +
                  cases_of({"9x8", "1100x301"}, {{"bias", "yes"}, {"hidden", "7"}}),
    .gpu_edge_cases =
        cases_of({"4500x20001", "3x600001"}, {{"bias", "yes"}, {"smoothing_pct", "10"}}),
    .case_of = projection_case,
    .keyword_arguments = {"class_weight", "reduction", "ignore_index", "label_smoothing"},
});

}  // namespace
}  // namespace of_linear_cross_entropy
}  // namespace flbench::spec
