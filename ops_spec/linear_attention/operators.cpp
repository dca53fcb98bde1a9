// SPDX-License-Identifier: Apache-2.0
// chunk_kda, chunk_gated_delta_rule, chunk_gated_delta_product, chunk_dplr_delta_rule,
// chunk_iplr_delta_rule, chunk_rwkv6, chunk_rwkv7, fused_recurrent_kda,
// fused_recurrent_gated_delta_rule, fused_recurrent_dplr_delta_rule and fused_recurrent_rwkv7:
// linear attention, under flash-linear-attention's names. Each returns its result and its final
// state, which has no elements unless it is asked for. A forward saves nothing for its backward.
//
// Kernels see the form that ops_spec/linear_attention/kernel_operands.h describes.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ops_spec/common/layouts.h"
#include "ops_spec/linear_attention/cases.h"
#include "ops_spec/linear_attention/composition.h"
#include "ops_spec/linear_attention/recurrence.h"
#include "ops_spec/linear_attention/reference.h"

namespace flbench::spec::of_linear_attention {
namespace {

/// The type of the compositions' arithmetic, and of a state.
at::ScalarType wide_type(const Terms& t) {
  return t[la::VALUE].scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
}

Tensors composed(const Terms& t) {
  const Tensors results =
      t.form.is_chunked() ? chunkwise_results(t, wide_type(t)) : stepwise_results(t, wide_type(t));
  // With no step at all, the state would be the caller's own tensor.
  const bool may_alias = t[la::QUERY].size(1) == 0;
  return {results[0].to(t[la::VALUE].scalar_type(), false, may_alias).contiguous(),
          (may_alias ? results[1].clone() : results[1]).contiguous()};
}

at::ScalarType gradient_type(const Terms& t, la::Operand operand) {
  return operand >= la::BONUS ? wide_type(t) : t[operand].scalar_type();
}

std::string signature_of(const Form& form, bool is_backward) {
  std::vector<std::string> parameters;
  if (is_backward) parameters = {"Tensor grad_output", "Tensor? grad_state"};
  for (const Parameter& parameter : form.parameters) parameters.push_back(parameter.declaration);
  const std::vector<const char*> results(is_backward ? form.trained().size() : 2, "Tensor");
  return fmt::format("({}) -> ({})", fmt::join(parameters, ", "), fmt::join(results, ", "));
}

/// What both passes share.
class Pass : public Primitive {
 public:
  Pass(const Form& form, bool is_backward, std::optional<Derivative> derivative)
      : Primitive({.name = form.name + (is_backward ? "_backward" : ""),
                   .signature = signature_of(form, is_backward),
                   .derivative = std::move(derivative),
                   .stock_saves = is_backward || !form.is_chunked()}),
        form_(form),
        is_backward_(is_backward) {}

  const char* unsupported_reason(Args args) const override {
    return terms(args).unsupported_reason();
  }

  bool finish_if_empty(Args args, Tensors& outputs) const override {
    const Terms t = terms(args);
    if (t[la::KEY].numel() > 0 && t[la::VALUE].numel() > 0) return false;
    const Tensors results = stock(args);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i].defined()) outputs[i].copy_(results[i]);
    }
    return true;
  }

  void recompute_saved(Stack& args) const override {
    restore_order(args[(is_backward_ ? 2 : 0) + *form_.place_of(la::OFFSETS)]);
  }

  /// Whole, even where the results happen to be alike.
  std::vector<int64_t> coupled_dims(Args /*args*/) const override { return {0, 1, 2, 3}; }

  Work work(Args args) const override { return terms(args).work(); }

  /// There is one kernel for each call, and stock is never close to it.
  TuningKey tuning_key(Args /*args*/) const override { return {}; }

 protected:
  Terms terms(Args args) const { return {form_, args, is_backward_}; }
  const Form& form() const { return form_; }

 private:
  const Form& form_;
  bool is_backward_;
};

class Backward final : public Pass {
 public:
  explicit Backward(const Form& form) : Pass(form, true, std::nullopt) {}

  Tensors allocate(Args args) const override {
    const Terms t = terms(args);
    Tensors results;
    for (const la::Operand x : form().trained()) {
      results.push_back(
          t.has(x) ? new_tensor(t[x].sym_sizes(), t[x].options().dtype(gradient_type(t, x)))
                   : at::Tensor());
    }
    return results;
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    Tensors placed(la::GRADIENTS);
    size_t next = 0;
    for (const la::Operand operand : form().trained()) placed[operand] = outputs[next++];
    return terms(args).operands(placed);
  }

  Tensors stock(Args args) const override {
    const Terms t = terms(args);
    const ByOperand found = stepwise_gradients(t, wide_type(t));
    Tensors results;
    for (const la::Operand x : form().trained()) {
      results.push_back(
          t.has(x) ? found[x].to(gradient_type(t, x), false, true, at::MemoryFormat::Contiguous)
                   : at::Tensor());
    }
    return results;
  }

  std::optional<Tape> record_stock(Args args) const override {
    Stack forward = args.slice(2).vec();
    Tensors leaves;
    for (const la::Operand operand : form().trained()) {
      c10::IValue& argument = forward[*form().place_of(operand)];
      if (leaves.emplace_back(leaf(argument)).defined()) argument = leaves.back();
    }
    Tape tape{composed({form(), forward, false}), {args[0].toTensor()}, leaves};
    if (terms(args).has(la::DSTATE) && tape.outputs[1].requires_grad())
      tape.seeds.push_back(args[1].toTensor());
    tape.outputs.resize(tape.seeds.size());
    return tape;
  }

  std::vector<Reference> reference(Args args) const override {
    return backward_reference(terms(args));
  }
};

class Forward final : public Pass {
 public:
  Forward(const Form& form, const Primitive* backward)
      : Pass(form, false, derivative_of(form, backward)) {}

  Tensors allocate(Args args) const override {
    const Terms t = terms(args);
    const at::TensorOptions options = t[la::VALUE].options();
    return {new_tensor(t.result_sizes(), options),
            new_tensor(t.keeps_state ? t.state_sizes() : c10::SymDimVector{0},
                       options.dtype(wide_type(t)))};
  }

  Operands operands(Args args, const Tensors& outputs) const override {
    const Terms t = terms(args);
    return t.operands({outputs[0], t.keeps_state ? outputs[1] : at::Tensor()});
  }

  Tensors stock(Args args) const override {
    // The loop over packed sequences reads their offsets, which a shape-only call has not got.
    return args[0].toTensor().is_meta() ? allocate(args) : composed(terms(args));
  }

  std::vector<Reference> reference(Args args) const override {
    return forward_reference(terms(args));
  }

 private:
  static std::optional<Derivative> derivative_of(const Form& form, const Primitive* backward) {
    if (backward == nullptr) return std::nullopt;
    Derivative derivative{backward, {{Source::Gradient, 0}, {Source::Gradient, 1}}, {}};
    for (size_t i = 0; i < form.parameters.size(); ++i) {
      derivative.arguments.push_back({Source::Argument, i});
      if (form.parameters[i].role < la::GRADIENTS) derivative.gradient_of.push_back(i);
    }
    return derivative;
  }
};

using Parameters = std::vector<Parameter>;

/// The leading arguments, those that every operator has, and then `more`.
Parameters with_common(Parameters all, const Parameters& more = {}) {
  all.insert(all.end(), {{SCALE, "float? scale=None"},
                         {la::STATE, "Tensor? initial_state=None"},
                         {KEEPS_STATE, "bool output_final_state=False"},
                         {la::OFFSETS, "Tensor? cu_seqlens=None"}});
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

std::vector<Form> all_forms() {
  const Parameter q = {la::QUERY, "Tensor q"};
  const Parameter r = {la::QUERY, "Tensor r"};
  const Parameter k = {la::KEY, "Tensor k"};
  const Parameter v = {la::VALUE, "Tensor v"};
  const Parameter g = {la::GATE, "Tensor? g"};
  const Parameter w = {la::GATE, "Tensor w"};
  const Parameter beta = {la::BETA, "Tensor beta"};
  const Parameter a = {la::PROBE, "Tensor a"};
  const Parameter b = {la::WRITER, "Tensor b"};
  const Parameter norm = {NORMALIZES, "bool use_qk_l2norm_in_kernel=False"};
  const Parameter rate = {la::LOG_RATE, "Tensor? A_log=None"};
  const Parameter bias = {la::GATE_BIAS, "Tensor? dt_bias=None"};
  const Parameter bound = {LOWER_BOUND, "float? lower_bound=None"};
  std::vector<Form> forms = {
      {"kda", "the delta rule with a decay for each channel",
       with_common({q, k, v, g, beta}, {norm, rate, bias, bound})},
      {"gated_delta_rule", "the delta rule with a decay for each head",
       with_common({q, k, v, g, beta}, {norm, rate, bias}), false},
      {"dplr_delta_rule", "a diagonal plus low-rank recurrence",
       with_common({q, k, v, a, b, {la::GATE, "Tensor gk"}})},
      {"rwkv7", "RWKV7's time mixing", with_common({r, w, k, v, a, b})},
      {"gated_delta_product", "several delta steps for each token",
       with_common({q, k, v, g, beta, {REPEATS, "int num_householder"}}, {norm}), false},
      {"iplr_delta_rule", "an identity plus low-rank recurrence", with_common({q, k, v, a, b})},
      {"rwkv6", "RWKV6's time mixing", with_common({r, k, v, w, {la::BONUS, "Tensor u"}})}};
  constexpr size_t DECODING = 4;
  for (size_t i = 0; i < DECODING; ++i) {
    Form form = forms[i];
    form.name = "fused_recurrent_" + form.name;
    form.summary = "decoding by " + form.summary;
    forms.push_back(std::move(form));
  }
  for (size_t i = 0; i < forms.size() - DECODING; ++i) forms[i].name = "chunk_" + forms[i].name;
  return forms;
}

[[maybe_unused]] const bool ARE_DEFINED = [] {
  static const auto& forms = *new std::vector<Form>(all_forms());
  for (const Form& form : forms) {
    Operator op = operator_of(form);
    op.backward = form.is_chunked() ? &define<Backward>(form) : nullptr;
    op.forward = &define<Forward>(form, op.backward);
    op.arguments = std::bind_front(arguments_of, std::cref(form));
    define(std::move(op));
  }
  return true;
}();

}  // namespace
}  // namespace flbench::spec::of_linear_attention
