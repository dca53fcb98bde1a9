// SPDX-License-Identifier: Apache-2.0
// A chunked kernel rounds the state and its factors to the operands' type, so an element's error
// follows the size of its neighbours, and not its own. The relative RMS error of a whole output has
// flash-linear-attention's limit. One element may be off by many times that, since its error is a
// product of several random terms, with a long tail.
#include "ops_spec/linear_attention/reference.h"

#include <ATen/TensorOperators.h>

#include "ops_spec/linear_attention/composition.h"
#include "ops_spec/linear_attention/recurrence.h"

namespace flbench::spec::of_linear_attention {
namespace {

constexpr double RESULT_LIMIT = 0.005;
constexpr double VECTOR_LIMIT = 0.008;
constexpr double GATE_LIMIT = 0.02;
constexpr double DEVIATIONS = 12;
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

/// Errors follow the values' own size, plus `share` of their `natural` magnitude.
Reference with_slack(const Terms& t, const at::Tensor& value, double limit, double natural,
                     double share) {
  if (value.numel() == 0) return {value};
  // f32's rounding adds up over a sequence, which that of its factors does not.
  const double precision =
      std::max(epsilon(t[la::VALUE].scalar_type()), 0x1p-17) / epsilon(at::kBFloat16);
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

}  // namespace

std::vector<Reference> forward_reference(const Terms& t) {
  const Tensors exact = is_long(t) ? exact_chunkwise_results(t) : stepwise_results(t, at::kDouble);
  const Magnitudes sizes(t);
  const int64_t states = t.keeps_state ? exact[1].size(0) * exact[1].size(1) : 0;
  return {with_slack(t, exact[0], RESULT_LIMIT, sizes.out, share_of_steps(t)),
          with_slack(t, exact[1], RESULT_LIMIT, sizes.state, chance_of_small(states))};
}

std::vector<Reference> backward_reference(const Terms& t) {
  const ByOperand exact =
      is_long(t) ? exact_chunkwise_gradients(t) : stepwise_gradients(t, at::kDouble);
  const Magnitudes sizes(t);
  std::vector<Reference> all;
  for (const la::Operand operand : t.form.trained()) {
    const at::Tensor& value = exact[operand];
    if (!value.defined() || value.numel() == 0) {
      all.push_back({value});
    } else if (operand == la::STATE) {
      const double natural = sizes.loss / sizes.state / root_of(value[0][0].numel());
      all.push_back(with_slack(t, value, VECTOR_LIMIT, std::isfinite(natural) ? natural : 0,
                               chance_of_small(value.size(0) * value.size(1))));
    } else if (operand >= la::BONUS) {  // a sum over every token
      const int64_t tokens = t[la::QUERY].size(0) * t[la::QUERY].size(1);
      const double share = root_of(value.numel() / t[la::VALUE].size(2));
      all.push_back(with_slack(t, value, VECTOR_LIMIT, sizes.loss * root_of(tokens) / share, 1));
    } else {
      const bool is_gate = operand == la::GATE || operand == la::BETA;
      const double norm = (is_gate ? 1 : rms_of(t[operand])) * root_of(value[0][0][0].numel());
      all.push_back(with_slack(t, value, is_gate ? GATE_LIMIT : VECTOR_LIMIT,
                               norm > 0 ? sizes.loss / norm : 0,
                               operand == la::GATE ? share_of_gates(t) : share_of_steps(t)));
    }
  }
  return all;
}

}  // namespace flbench::spec::of_linear_attention
