// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/linear_attention/terms.h"

#include "ops_spec/common/layouts.h"

namespace flbench::spec::of_linear_attention {
namespace {

std::string name_of(const Form& form, la::Operand operand) {
  const auto place = form.place_of(operand);
  return place ? form.parameters[*place].name() : "a gradient";
}

void check_sizes(const Terms& t, la::Operand operand, c10::SymIntArrayRef sizes) {
  TORCH_CHECK_VALUE(!t.has(operand) || t[operand].sym_sizes() == sizes, t.form.name, ": ",
                    name_of(t.form, operand), " is ", t[operand].sym_sizes(), "; give ", sizes);
}

void check_count(const Terms& t, la::Operand operand, const c10::SymInt& count) {
  TORCH_CHECK_VALUE(!t.has(operand) || t[operand].sym_numel() == count, t.form.name, ": ",
                    name_of(t.form, operand), " is ", t[operand].sym_sizes(), "; give ", count,
                    " elements");
}

void check_terms(const Terms& t) {
  const std::string& op = t.form.name;
  const at::Tensor& q = t[la::QUERY];
  for (const la::Operand operand : {la::QUERY, la::VALUE}) {
    TORCH_CHECK_VALUE(t[operand].dim() == 4, op, ": ", name_of(t.form, operand), " is ",
                      t[operand].sym_sizes(), "; give [batch, tokens, heads, channels]");
  }
  for (const la::Operand operand : t.form.trained()) {
    TORCH_CHECK_VALUE(!t.has(operand) || t[operand].is_floating_point(), op, ": ",
                      name_of(t.form, operand), " is ", t[operand].dtype(),
                      "; give a floating type");
    TORCH_CHECK_VALUE(!t.has(operand) || t[operand].device() == q.device(), op, ": ",
                      name_of(t.form, operand), " is on ", t[operand].device(), "; move it to ",
                      q.device());
  }
  TORCH_CHECK_VALUE(t.repeats > 0, op, ": num_householder is ", t.repeats, "; give at least 1");
  const c10::SymInt batch = q.sym_size(0);
  const c10::SymInt steps = q.sym_size(1) * t.repeats;
  const c10::SymInt heads = t[la::VALUE].sym_size(2);
  const c10::SymInt width = q.sym_size(3);
  TORCH_CHECK_VALUE(
      heads == q.sym_size(2) || (heads > 0 && q.sym_size(2) > 0 && heads % q.sym_size(2) == 0), op,
      ": there are ", heads, " value heads; give a multiple of the ", q.sym_size(2), " key heads");
  check_cu_seqlens(op, t[la::OFFSETS], q);
  check_sizes(t, la::KEY, {batch, steps, q.sym_size(2), width});
  check_sizes(t, la::VALUE, {batch, steps, heads, t[la::VALUE].sym_size(3)});
  c10::SymDimVector gate = {batch, q.sym_size(1), heads};
  if (t.form.gates_channels) gate.push_back(width);
  check_sizes(t, la::GATE, gate);
  check_sizes(t, la::BETA, {batch, steps, heads});
  for (const la::Operand vectors : {la::PROBE, la::WRITER})
    check_sizes(t, vectors, {batch, steps, heads, width});
  check_sizes(t, la::BONUS, {heads, width});
  check_count(t, la::LOG_RATE, heads);
  check_count(t, la::GATE_BIAS, t.form.gates_channels ? heads * width : heads);
  for (const la::Operand state : {la::STATE, la::DSTATE}) check_sizes(t, state, t.state_sizes());
  check_sizes(t, la::DOUT, t.result_sizes());
  TORCH_CHECK_VALUE(
      t.has(la::LOG_RATE) ? t.has(la::GATE) : !t.has(la::GATE_BIAS) && t.lower_bound == 0, op,
      ": the fused gate lacks an operand; give both g and A_log");
}

}  // namespace

std::string Parameter::name() const {
  const size_t start = declaration.find(' ') + 1;
  return declaration.substr(start, declaration.find('=') - start);
}

std::optional<size_t> Form::place_of(int role) const {
  const auto found = std::ranges::find(parameters, role, &Parameter::role);
  if (found == parameters.end()) return std::nullopt;
  return found - parameters.begin();
}

std::vector<la::Operand> Form::trained() const {
  std::vector<la::Operand> operands;
  for (const Parameter& parameter : parameters) {
    if (parameter.role < la::GRADIENTS) operands.push_back(la::Operand(parameter.role));
  }
  return operands;
}

Terms::Terms(const Form& form, Args args, bool is_backward) : form(form) {
  for (size_t i = 0; i < form.parameters.size(); ++i) {
    const c10::IValue& value = args[i + (is_backward ? 2 : 0)];
    const int role = form.parameters[i].role;
    if (role < la::OPERANDS) tensors[role] = tensor_or_none(value);
    if (role == SCALE) given_scale = value.toOptional<double>();
    if (role == KEEPS_STATE) keeps_state = value.toBool();
    if (role == NORMALIZES) normalizes = value.toBool();
    if (role == REPEATS) repeats = value.toInt();
    if (role != LOWER_BOUND || value.isNone()) continue;
    lower_bound = value.toDouble();
    TORCH_CHECK_VALUE(lower_bound < 0, form.name, ": lower_bound is ", lower_bound,
                      "; give a negative number, or None");
  }
  if (is_backward) tensors[la::DOUT] = args[0].toTensor();
  if (is_backward && keeps_state) tensors[la::DSTATE] = tensor_or_none(args[1]);
  check_terms(*this);
}

double Terms::scale() const {
  return given_scale.value_or(
      1 / std::sqrt(std::max(1.0, static_cast<double>(tensors[la::QUERY].size(3)))));
}

c10::SymDimVector Terms::result_sizes() const {
  c10::SymDimVector sizes(tensors[la::VALUE].sym_sizes());
  sizes[1] = tensors[la::QUERY].sym_size(1);
  return sizes;
}

c10::SymDimVector Terms::state_sizes() const {
  const at::Tensor& v = tensors[la::VALUE];
  return {has(la::OFFSETS) ? tensors[la::OFFSETS].sym_size(0) - 1 : v.sym_size(0), v.sym_size(2),
          tensors[la::QUERY].sym_size(3), v.sym_size(3)};
}

at::Tensor Terms::returned_state(const at::Tensor& state) const {
  return keeps_state ? state : state.new_empty({0});
}

const char* Terms::unsupported_reason() const {
  const at::Tensor& q = tensors[la::QUERY];
  for (const la::Operand own : {la::GATE, la::BETA}) {
    if (has(own) && unless_one_float_type(tensors[own]) != nullptr)
      return "a gate or beta is not f32, f16 or bf16";
  }
  if (q.sym_size(3) > la::MAX_WIDTH || tensors[la::VALUE].sym_size(3) > la::MAX_WIDTH)
    return "a head is wider than 256";
  if (tensors[la::KEY].sym_size(1) >= la::MAX_STEPS) return "it has 2^30 steps or more";
  return unless_one_float_type(q, {tensors[la::KEY], tensors[la::VALUE], tensors[la::PROBE],
                                   tensors[la::WRITER], tensors[la::DOUT]});
}

Operands Terms::operands(const Tensors& results) const {
  Operands all;
  for (int i = 0; i < la::OPERANDS; ++i) {
    at::Tensor tensor = tensors[i];
    if (tensor.defined() && ((i >= la::BONUS && i <= la::STATE) || i == la::DSTATE))
      tensor = converted(tensor, at::kFloat);
    if (tensor.defined() && i == la::GATE && !form.gates_channels) tensor = tensor.unsqueeze(3);
    const int rows = has(la::DOUT) ? int{la::BONUS} : int{la::FINAL_STATE};
    all.inputs.push_back(i != la::OFFSETS
                             ? aligned_operand(tensor)
                             : packing_operand(tensor, tensors[la::QUERY].size(1),
                                               {results.begin(), results.begin() + rows}));
  }
  for (const at::Tensor& result : results) all.outputs.push_back(as_is(result));
  all.scalars = {as_scalar(scale()), as_scalar(int64_t{normalizes}), as_scalar(lower_bound)};
  return all;
}

Work Terms::work() const {
  const bool is_backward = has(la::DOUT);
  const auto count = [](c10::SymIntArrayRef sizes) {
    double product = 1;
    for (const c10::SymInt& size : sizes) product *= static_cast<double>(size.expect_int());
    return product;
  };
  const at::Tensor& v = tensors[la::VALUE];
  double bytes = count(result_sizes()) * static_cast<double>(v.element_size());
  if (keeps_state) bytes += 4 * count(state_sizes());
  for (const la::Operand operand : form.trained()) {
    if (has(operand))
      bytes += (is_backward ? 2 : 1) * static_cast<double>(tensors[operand].nbytes());
  }
  // Of the state with a vector: one for the query, and for each step one read and each write.
  const int in_step = rule() == Rule::Bonus ? 1 : rule() == Rule::Delta ? 2 : 3;
  const double products = static_cast<double>(v.numel()) * in_step + count(result_sizes());
  return {bytes, (is_backward ? 4 : 2) * products * static_cast<double>(tensors[la::QUERY].size(3)),
          form.is_chunked() ? v.scalar_type() : at::kFloat};
}

}  // namespace flbench::spec::of_linear_attention
