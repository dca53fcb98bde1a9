// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/common/formula.h"

#include <ATen/OpMathType.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/frontend/function_schema_parser.h>

#include "ops_spec/common/layouts.h"

namespace flbench::spec {
namespace {

/// A formula, with its parameters counted. The whole tensors come first, then the vectors, and then
/// the floats.
struct ParsedFormula : Formula {
  explicit ParsedFormula(Formula formula) : Formula(std::move(formula)) {
    const c10::FunctionSchema schema =
        torch::jit::parseSchema(name + "(" + parameters + ") -> Tensor");
    for (const c10::Argument& argument : schema.arguments()) {
      const std::string type = argument.type()->str();
      if (type == "Tensor" && count == whole)
        ++whole, ++tensors;
      else if (type == "Tensor?" && count == tensors && whole > 0 && kind == Rows)
        ++tensors;
      else
        TORCH_CHECK(
            type == "float" && whole > 0, name, " cannot have the parameter ", argument.name(),
            " there; give each Tensor, then each Tensor? of a row operator, then each float");
      ++count;
    }
  }

  size_t whole = 0, tensors = 0, count = 0;
};

Stack converted_to(Args args, at::ScalarType dtype) {
  Stack all = args.vec();
  for (c10::IValue& argument : all) {
    if (tensor_or_none(argument).defined()) argument = argument.toTensor().to(dtype);
  }
  return all;
}

/// What both passes share. The backward has dy before the forward's arguments.
class FormulaPass : public Primitive {
 public:
  FormulaPass(const ParsedFormula& formula, Declaration declaration, bool is_backward)
      : Primitive(std::move(declaration)),
        formula_(formula),
        whole_(formula.whole + (is_backward ? 1 : 0)),
        tensors_(formula.tensors + (is_backward ? 1 : 0)),
        is_backward_(is_backward) {}

  const char* unsupported_reason(Args args) const final {
    const at::Tensor& first = args[0].toTensor();
    if (formula_.kind == Formula::Rows && first.dim() == 0) return "the input has no dimensions";
    const bool is_mixed = kernel_part(args) != nullptr;
    for (size_t i = 0; i < tensors_; ++i) {
      const at::Tensor tensor = tensor_or_none(args[i]);
      const char* mismatch = unless_one_float_type(first, {tensor});
      if (mismatch != nullptr && (i < whole_ || !is_mixed)) return mismatch;
      if (i < whole_) {
        if (const char* reason = unless_alike(first, tensor)) return reason;
      } else if (tensor.defined() &&
                 tensor.sym_sizes() != first.sym_sizes().slice(first.dim() - 1)) {
        return "a vector's shape is not that of a row";
      }
    }
    return nullptr;
  }

  const char* kernel_part(Args args) const final {
    if (!formula_.takes_f32_vectors) return nullptr;
    Tensors vectors;
    for (size_t i = whole_; i < tensors_; ++i) vectors.push_back(tensor_or_none(args[i]));
    return has_f32_parameters(args[0].toTensor(), vectors) ? F32_PARAMETERS : nullptr;
  }

  Tensors allocate(Args args) const final {
    Tensors results;
    for (const c10::IValue& model :
         is_backward_ ? args.slice(1, formula_.tensors) : args.slice(0, 1)) {
      const at::Tensor like = tensor_or_none(model);
      if (!like.defined()) {
        results.emplace_back();
      } else if (formula_.kind == Formula::Rows) {
        results.push_back(new_tensor(like.sym_sizes(), like.options()));
      } else {
        results.push_back(new_like(args[is_backward_ ? 1 : 0].toTensor()));
      }
    }
    return results;
  }

  bool finish_if_empty(Args args, Tensors& outputs) const final {
    return zero_if_empty(args, outputs);
  }

  Operands operands(Args args, const Tensors& outputs) const final {
    Tensors inputs;
    for (const c10::IValue& argument : args.slice(0, tensors_))
      inputs.push_back(tensor_or_none(argument));
    Operands all = formula_.kind == Formula::Rows ? as_row_operands(inputs, outputs)
                                                  : elementwise_operands(inputs, outputs);
    for (const c10::IValue& argument : args.slice(tensors_))
      all.scalars.push_back(as_scalar(argument.toDouble()));
    return all;
  }

  std::optional<RowSlicing> row_slicing(Args args) const final {
    if (formula_.kind != Formula::Rows) return std::nullopt;
    const at::Tensor& first = args[0].toTensor();
    RowSlicing slicing{{}, first.dim() - 1, first.size(-1)};
    for (size_t i = 0; i < whole_; ++i) slicing.arguments.push_back(i);
    for (size_t i = formula_.whole; is_backward_ && i < formula_.tensors; ++i)
      slicing.summed_results.push_back(i);
    return slicing;
  }

  Work work(Args args) const final {
    const at::Tensor& first = args[0].toTensor();
    const size_t moved = whole_ + (is_backward_ ? formula_.whole : 1);
    const double flops =
        is_backward_ ? formula_.backward_flops_per_element : formula_.flops_per_element;
    return {static_cast<double>(moved * first.nbytes()),
            flops * static_cast<double>(first.numel())};
  }

 protected:
  const ParsedFormula& formula() const { return formula_; }

  /// With the strides that allocate() gives, which a compiled graph counts on.
  Tensors laid_out(Args args, Tensors results) const {
    if (formula_.kind != Formula::Rows || unsupported_reason(args) != nullptr) return results;
    for (at::Tensor& result : results) {
      if (result.defined()) result = result.contiguous();
    }
    return results;
  }

 private:
  Operands as_row_operands(const Tensors& inputs, const Tensors& outputs) const {
    const int64_t width = inputs[0].size(-1);
    const int64_t rows = inputs[0].numel() / width;
    Operands all;
    for (size_t i = 0; i < inputs.size(); ++i)
      all.inputs.push_back(i < whole_ ? as_rows(inputs[i], rows, width) : as_vector(inputs[i]));
    for (size_t i = 0; i < outputs.size(); ++i)
      all.outputs.push_back(i < formula_.whole ? as_rows(outputs[i], rows, width)
                                               : as_vector(outputs[i]));
    return all;
  }

  const ParsedFormula& formula_;
  size_t whole_, tensors_;
  bool is_backward_;
};

class FormulaBackward final : public FormulaPass {
 public:
  explicit FormulaBackward(const ParsedFormula& formula)
      : FormulaPass(
            formula,
            {formula.name + "_backward",
             fmt::format("(Tensor grad_output, {}) -> ({})", formula.parameters,
                         fmt::join(std::vector<std::string>(formula.tensors, "Tensor"), ", "))},
            true) {}

  Tensors stock(Args args) const override {
    const Stack wide = converted_to(args, at::toOpMathType(args[0].toTensor().scalar_type()));
    Tensors results = formula().gradients(wide[0].toTensor(), Args(wide).slice(1));
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined()) results[i] = results[i].to(args[i + 1].toTensor().scalar_type());
    }
    return laid_out(args, results);
  }

  std::optional<Tape> record_stock(Args args) const override {
    Stack forward = args.slice(1).vec();
    Tensors leaves;
    for (size_t i = 0; i < formula().tensors; ++i) {
      if (leaves.emplace_back(leaf(forward[i])).defined()) forward[i] = leaves.back();
    }
    return Tape{{formula().value(forward)}, {args[0].toTensor()}, leaves};
  }

  std::vector<Reference> reference(Args args) const override {
    const Stack exact = converted_to(args, at::kDouble);
    const at::Tensor& dy = exact[0].toTensor();
    const Args forward = Args(exact).slice(1);
    const Tensors values = formula().gradients(dy, forward);
    const Tensors ours = formula().gradient_tolerances(dy, forward, at::kFloat);
    const at::ScalarType dtype = args[0].toTensor().scalar_type();
    const Tensors stocks =
        dtype == at::kFloat ? ours : formula().gradient_tolerances(dy, forward, dtype);
    std::vector<Reference> all;
    all.reserve(values.size());
    for (size_t i = 0; i < values.size(); ++i) all.push_back({values[i], ours[i], stocks[i]});
    return all;
  }
};

class FormulaForward final : public FormulaPass {
 public:
  FormulaForward(const ParsedFormula& formula, const Primitive* backward)
      : FormulaPass(formula,
                    {formula.name,
                     "(" + formula.parameters + ") -> Tensor",
                     {},
                     derivative(formula, backward)},
                    false) {}

  Tensors stock(Args args) const override { return laid_out(args, {formula().value(args)}); }

  std::vector<Reference> reference(Args args) const override {
    const Stack exact = converted_to(args, at::kDouble);
    const at::ScalarType dtype = args[0].toTensor().scalar_type();
    const at::Tensor ours = formula().tolerance(exact, at::kFloat);
    return {{formula().value(exact), ours,
             dtype == at::kFloat ? ours : formula().tolerance(exact, dtype)}};
  }

 private:
  static std::optional<Derivative> derivative(const ParsedFormula& formula,
                                              const Primitive* backward) {
    if (backward == nullptr) return std::nullopt;
    Derivative result{backward, {{Source::Gradient, 0}}, {}};
    for (size_t i = 0; i < formula.count; ++i) {
      result.arguments.push_back({Source::Argument, i});
      if (i < formula.tensors) result.gradient_of.push_back(i);
    }
    return result;
  }
};

}  // namespace

bool define(Formula formula, Operator op, std::source_location where) {
  const auto& parsed = *new ParsedFormula(std::move(formula));
  op.backward = parsed.gradients ? &define<FormulaBackward>(parsed) : nullptr;
  op.forward = &define<FormulaForward>(parsed, op.backward);
  op.arguments = [of_forward = op.arguments](const Problem& problem, InputMaker& make) {
    Stack all = of_forward(problem, make);
    if (problem.is_backward()) all.insert(all.begin(), make.laid_out(make.normal()));
    return all;
  };
  return define(std::move(op), where);
}

}  // namespace flbench::spec
