// SPDX-License-Identifier: Apache-2.0
// A chunked kernel rounds the state and its factors to the operands' type, so an element's error
// follows the size of its neighbours, and not its own. The relative RMS error of a whole output has
// flash-linear-attention's limit. One element may be off by many times that, since its error is a
// product of several random terms, with a long tail.
#include "ops_spec/linear_attention/reference.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/arange.h>

#include "ops_spec/linear_attention/composition.h"
#include "ops_spec/linear_attention/recurrence.h"

namespace flbench::spec::of_linear_attention {
namespace {

constexpr double RESULT_LIMIT = 0.005;
constexpr double VECTOR_LIMIT = 0.008;
constexpr double GATE_LIMIT = 0.02;
constexpr double DEVIATIONS = 12;
constexpr double ROUNDINGS_IF_SIMILAR = 2;
/// Fewer have no steady RMS error.
constexpr int64_t MANY_ELEMENTS = 1024;

/// Every timed call is checked, and the recurrence takes seconds on a long sequence.
bool is_long(const Terms& t) {
  return t[la::KEY].size(1) > 256;
}

double rms_of(const at::Tensor& values) {
  if (!values.defined() || values.numel() == 0) return 0;
  return std::sqrt(values.to(at::kDouble).square().nan_to_num(0, 0).mean().item<double>());
}

double root_of(int64_t count) {
  return std::sqrt(static_cast<double>(count));
}

/// How large the results would be if nothing cancelled or decayed.
struct Magnitudes {
  explicit Magnitudes(const Terms& t) {
    const double root_width = root_of(t[la::QUERY].size(3));
    const auto norm = [&](la::Operand rows) {
      return t.normalizes ? 1 : rms_of(t[rows]) * root_width;
    };
    state = norm(la::KEY) / root_width * rms_of(t[la::VALUE]) + rms_of(t[la::STATE]);
    out = std::abs(t.scale()) * norm(la::QUERY) * state;
    loss = root_of(t[la::VALUE].size(3)) *
           (out * rms_of(t[la::DOUT]) + state * root_width * rms_of(t[la::DSTATE]));
  }

  double state, out;
  double loss;  ///< One step's share, in one head.
};

/// The chance that this many independent rows are all far smaller than their magnitude.
double chance_of_small(int64_t rows) {
  return std::exp2(-static_cast<double>(rows) / 2);
}

/// f32's rounding adds up over a sequence, which that of its operands does not.
double unit_of(const Terms& t) {
  return std::max(epsilon(t[la::VALUE].scalar_type()), 0x1p-17);
}

/// Errors follow the values' own size, plus `share` of their `natural` magnitude.
Reference with_tolerance(const Terms& t, const at::Tensor& value, double limit, double natural,
                         double share) {
  if (value.numel() == 0) return {value};
  const double precision = unit_of(t) / epsilon(at::kBFloat16);
  const double typical = rms_of(value) + natural * share;
  const at::Tensor size = value.square().mean(-1, true).sqrt().nan_to_num(0, 0) + typical;
  const double underflow = 0x1p-22 * natural;  // of a decayed factor, in f16 at 2^-24
  return {.value = value,
          .slack = (size * (DEVIATIONS * limit * precision) + underflow).expand_as(value),
          .rms_limit = value.numel() < MANY_ELEMENTS ? 0 : limit * typical + underflow};
}

double share_of_steps(const Terms& t) {
  return chance_of_small(t[la::QUERY].size(0) * t[la::QUERY].size(1) * t[la::QUERY].size(2));
}

/// Where similar keys erase the state, the terms of a gate's gradient cancel. They shrink with the
/// decay.
double share_of_gates(const Terms& t) {
  return t.has(la::LOG_RATE) ? 1 : rms_of(t[la::GATE].to(at::kDouble).exp());
}

/// Whether neighbouring steps write or erase in nearly the same direction.
bool has_similar_keys(const Terms& t) {
  return std::ranges::any_of(std::array{la::KEY, la::PROBE}, [&](la::Operand operand) {
    if (!t.has(operand) || t[operand].size(1) < 2 || t[operand].numel() == 0) return false;
    const at::Tensor rows = t[operand].to(at::kFloat);
    const at::Tensor overlaps = (rows.slice(1, 1) * rows.slice(1, 0, -1)).sum(-1);
    return rms_of(overlaps) > 0.7 * rms_of(rows.square().sum(-1));
  });
}

/// With the vectors that act on the state moved by up to one rounding, in a fixed pattern.
Terms with_rounding_noise(Terms t) {
  const double rounding = unit_of(t) / 2;
  for (const la::Operand operand : {la::KEY, la::VALUE, la::PROBE, la::WRITER}) {
    if (!t.has(operand)) continue;
    const at::Tensor exact = t[operand].to(at::kDouble);
    const at::Tensor places = at::arange(exact.numel(), exact.options()).view(exact.sizes());
    const at::Tensor noise = ((places + 0.25 * static_cast<int>(operand)).sin() * 1e5).frac();
    t.tensors[operand] = exact * (1 + noise * rounding);
  }
  return t;
}

/// Similar keys make the terms of a result cancel, and their errors do not. How far one rounding
/// of the operands moves the result, to `moved`, measures that conditioning.
void allow_for_conditioning(Reference& reference, const at::Tensor& moved) {
  if (!reference.slack.defined()) return;
  const at::Tensor change = (moved - reference.value).nan_to_num(0, 0, 0);
  const double typical = rms_of(change);
  // An error is a product of a step's size and a channel's, and slow channels are far the largest.
  const auto along = [&](int64_t dim) { return change.square().mean(dim, true).sqrt(); };
  const at::Tensor size = along(-1) + 2 * along(std::min<int64_t>(1, change.dim() - 1)) + typical;
  reference.slack = reference.slack.maximum(size * DEVIATIONS);
  if (reference.rms_limit > 0)
    reference.rms_limit = std::max(reference.rms_limit, ROUNDINGS_IF_SIMILAR * typical);
}

Tensors exact_results(const Terms& t) {
  return is_long(t) ? exact_chunkwise_results(t) : stepwise_results(t, at::kDouble);
}

ByOperand exact_gradients(const Terms& t) {
  return is_long(t) ? exact_chunkwise_gradients(t) : stepwise_gradients(t, at::kDouble);
}

}  // namespace

std::vector<Reference> forward_reference(const Terms& t) {
  const Tensors exact = exact_results(t);
  const Magnitudes sizes(t);
  const int64_t states = t.keeps_state ? exact[1].size(0) * exact[1].size(1) : 0;
  std::vector<Reference> all = {
      with_tolerance(t, exact[0], RESULT_LIMIT, sizes.out, share_of_steps(t)),
      with_tolerance(t, exact[1], RESULT_LIMIT, sizes.state, chance_of_small(states))};
  if (!has_similar_keys(t)) return all;
  const Tensors moved = exact_results(with_rounding_noise(t));
  for (size_t i = 0; i < all.size(); ++i) allow_for_conditioning(all[i], moved[i]);
  return all;
}

std::vector<Reference> backward_reference(const Terms& t) {
  const ByOperand exact = exact_gradients(t);
  const Magnitudes sizes(t);
  std::vector<Reference> all;
  for (const la::Operand operand : t.form.trained()) {
    const at::Tensor& value = exact[operand];
    if (!value.defined() || value.numel() == 0) {
      all.push_back({value});
    } else if (operand == la::STATE) {
      const double natural = sizes.loss / sizes.state / root_of(value[0][0].numel());
      all.push_back(with_tolerance(t, value, VECTOR_LIMIT, std::isfinite(natural) ? natural : 0,
                                   chance_of_small(value.size(0) * value.size(1))));
    } else if (operand >= la::BONUS) {  // a sum over every token
      const int64_t tokens = t[la::QUERY].size(0) * t[la::QUERY].size(1);
      const double share = root_of(value.numel() / t[la::VALUE].size(2));
      all.push_back(
          with_tolerance(t, value, VECTOR_LIMIT, sizes.loss * root_of(tokens) / share, 1));
    } else {
      const bool is_gate = operand == la::GATE || operand == la::BETA;
      const double norm = (is_gate ? 1 : rms_of(t[operand])) * root_of(value[0][0][0].numel());
      all.push_back(with_tolerance(t, value, is_gate ? GATE_LIMIT : VECTOR_LIMIT,
                                   norm > 0 ? sizes.loss / norm : 0,
                                   operand == la::GATE ? share_of_gates(t) : share_of_steps(t)));
    }
  }
  if (!has_similar_keys(t)) return all;
  const ByOperand moved = exact_gradients(with_rounding_noise(t));
  const std::vector<la::Operand> trained = t.form.trained();
  for (size_t i = 0; i < all.size(); ++i) allow_for_conditioning(all[i], moved[trained[i]]);
  return all;
}

}  // namespace flbench::spec::of_linear_attention
