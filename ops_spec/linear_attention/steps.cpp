// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/linear_attention/steps.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/log_sigmoid.h>

namespace flbench::spec::of_linear_attention {
namespace {

constexpr std::array BY_STEP = {la::QUERY, la::KEY,   la::VALUE,  la::GATE,
                                la::BETA,  la::PROBE, la::WRITER, la::DOUT};

/// Which of its token's steps an operand belongs to, unless it has a row for each.
std::optional<int64_t> phase_of(const Terms& t, la::Operand operand) {
  if (t.repeats == 1) return std::nullopt;
  if (operand == la::GATE) return 0;
  if (operand == la::QUERY || operand == la::DOUT) return t.repeats - 1;
  return std::nullopt;
}

at::Tensor as_given(const Terms& t, la::Operand operand, const at::Tensor& steps) {
  const auto phase = phase_of(t, operand);
  return (phase ? steps.slice(2, phase, std::nullopt, t.repeats) : steps).transpose(1, 2);
}

at::Tensor inverse_norm(const at::Tensor& rows) {
  return (rows.square().sum(-1, true) + double{la::NORM_EPSILON}).rsqrt();
}

at::Tensor with_channels(const at::Tensor& rows) {
  return rows.dim() == 3 ? rows.unsqueeze(3) : rows;
}

struct FusedGate {
  FusedGate(const Terms& t, at::ScalarType dtype)
      : x(with_channels(t[la::GATE].to(dtype))),
        rate(t[la::LOG_RATE].to(dtype).reshape({x.size(2), 1}).exp()),
        bound(t.lower_bound) {
    if (t.has(la::GATE_BIAS)) x = x + t[la::GATE_BIAS].to(dtype).reshape(x.sizes().slice(2));
  }

  at::Tensor log_decay() const {
    return bound == 0 ? rate * at::log_sigmoid(-x) : bound * (rate * x).sigmoid();
  }
  at::Tensor slope() const {
    return bound == 0 ? -rate * x.sigmoid() : rate * log_decay() * (-rate * x).sigmoid();
  }
  at::Tensor by_rate() const { return bound == 0 ? log_decay() : slope() * x; }

  at::Tensor x, rate;
  double bound;
};

}  // namespace

ByOperand as_steps(const Terms& t, at::ScalarType dtype) {
  ByOperand steps;
  const int64_t heads = t[la::VALUE].size(2);
  for (const la::Operand operand : BY_STEP) {
    if (!t.has(operand)) continue;
    const bool is_fused = operand == la::GATE && t.has(la::LOG_RATE);
    at::Tensor rows =
        is_fused ? FusedGate(t, dtype).log_decay() : with_channels(t[operand].to(dtype));
    if (operand <= la::KEY && t.normalizes) rows = rows * inverse_norm(rows);
    if (operand == la::QUERY) rows = rows * t.scale();
    if (rows.size(2) != heads) rows = rows.repeat_interleave(heads / rows.size(2), 2);
    rows = rows.transpose(1, 2);
    if (const auto phase = phase_of(t, operand)) {
      rows = at::constant_pad_nd(rows.unsqueeze(3), {0, 0, *phase, t.repeats - 1 - *phase})
                 .flatten(2, 3);
    }
    steps[operand] = rows;
  }
  if (t.has(la::BONUS)) steps[la::BONUS] = t[la::BONUS].to(dtype).unsqueeze(1);
  for (const la::Operand state : {la::STATE, la::DSTATE}) {
    if (state == la::DSTATE && !t.has(la::DOUT)) continue;
    steps[state] =
        t.has(state) ? t[state].to(dtype) : steps[la::VALUE].new_zeros_symint(t.state_sizes());
  }
  return steps;
}

ByOperand by_sequence(const Terms& t, const ByOperand& steps,
                      const std::function<ByOperand(const ByOperand&)>& compute) {
  if (!t.has(la::OFFSETS)) return compute(steps);
  const int64_t tokens = t[la::QUERY].size(1);
  const std::vector<int64_t> offsets = read_cu_seqlens(t[la::OFFSETS], tokens);
  std::array<std::vector<at::Tensor>, la::GRADIENTS> parts;
  for (int64_t n = 0; n + 1 < std::ssize(offsets); ++n) {
    ByOperand own = steps;
    for (const la::Operand rows : BY_STEP) {
      if (own[rows].defined())
        own[rows] = own[rows].slice(2, offsets[n] * t.repeats, offsets[n + 1] * t.repeats);
    }
    for (const la::Operand state : {la::STATE, la::DSTATE}) {
      if (own[state].defined()) own[state] = own[state].narrow(0, n, 1);
    }
    const ByOperand found = compute(own);
    for (int i = 0; i < la::GRADIENTS; ++i) {
      if (found[i].defined()) parts[i].push_back(found[i]);
    }
  }
  ByOperand joined;
  for (int i = 0; i < la::GRADIENTS; ++i) {
    if (parts[i].empty()) continue;
    joined[i] = i == la::STATE ? at::cat(parts[i], 0)
                : i == la::BONUS
                    ? at::cat(parts[i], 1).sum(1, true)
                    : at::constant_pad_nd(at::cat(parts[i], 2),
                                          {0, 0, 0, (tokens - offsets.back()) * t.repeats});
  }
  return joined;
}

Tensors results_from_steps(const Terms& t, const ByOperand& found) {
  return {as_given(t, la::DOUT, found[la::VALUE]), t.returned_state(found[la::STATE])};
}

ByOperand gradients_from_steps(const Terms& t, const ByOperand& found) {
  const at::ScalarType dtype = found[la::VALUE].scalar_type();
  ByOperand d = found;
  for (const la::Operand operand : BY_STEP) {
    if (d[operand].defined()) d[operand] = as_given(t, operand, d[operand]);
  }
  d[la::QUERY] = d[la::QUERY] * t.scale();
  for (const la::Operand operand : {la::QUERY, la::KEY}) {
    const int64_t key_heads = t[operand].size(2);
    if (d[operand].size(2) != key_heads)
      d[operand] = d[operand].unflatten(2, {key_heads, -1}).sum(3);
    if (!t.normalizes) continue;
    const at::Tensor inverse = inverse_norm(t[operand].to(dtype));
    const at::Tensor unit = t[operand].to(dtype) * inverse;
    d[operand] = inverse * (d[operand] - unit * (unit * d[operand]).sum(-1, true));
  }
  if (t.has(la::LOG_RATE)) {
    const FusedGate gate(t, dtype);
    d[la::LOG_RATE] = (d[la::GATE] * gate.by_rate()).sum({0, 1, 3});
    d[la::GATE] = d[la::GATE] * gate.slope();
    d[la::GATE_BIAS] = d[la::GATE].sum(c10::IntArrayRef{0, 1});
  }
  for (int i = 0; i < la::GRADIENTS; ++i)
    d[i] = t.tensors[i].defined() ? d[i].reshape_as(t.tensors[i]) : at::Tensor();
  return d;
}

}  // namespace flbench::spec::of_linear_attention
