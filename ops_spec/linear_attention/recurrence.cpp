// SPDX-License-Identifier: Apache-2.0
#include "ops_spec/linear_attention/recurrence.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/zeros_like.h>

#include "ops_spec/linear_attention/steps.h"

namespace flbench::spec::of_linear_attention {
namespace {

/// Every rule as S = decay S + b (a' S) + k v', on [batch x heads, steps, channels].
struct Stepper {
  explicit Stepper(const ByOperand& s)
      : batch_and_heads(s[la::VALUE].sizes().slice(0, 2)),
        q(flat(s[la::QUERY])),
        v(flat(s[la::VALUE])),
        decay(s[la::GATE].defined() ? flat(s[la::GATE]).exp()
                                    : q.new_ones({q.size(0), q.size(1), 1})),
        k(flat(s[la::KEY])),
        reads_first(s[la::BONUS].defined()) {
    if (s[la::BETA].defined()) {
      a = -k * decay;
      b = k = k * flat(s[la::BETA]);
    } else {
      a = reads_first ? at::zeros_like(k) : flat(s[la::PROBE]);
      b = reads_first ? a : flat(s[la::WRITER]);
    }
  }

  static at::Tensor flat(const at::Tensor& heads) { return heads.flatten(0, 1); }
  static at::Tensor at_step(const at::Tensor& rows, int64_t step) {
    return rows.narrow(1, step, 1);
  }
  at::Tensor by_head(const at::Tensor& rows) const { return rows.unflatten(0, batch_and_heads); }
  int64_t count() const { return q.size(1); }

  /// One for each step, or if there is none, an empty tensor like `model`.
  at::Tensor joined(const std::vector<at::Tensor>& rows, const at::Tensor& model) const {
    return by_head(rows.empty() ? model : at::cat(rows, 1));
  }

  at::Tensor writers(int64_t step) const {
    return at::cat({at_step(b, step), at_step(k, step)}, 1);
  }
  at::Tensor written(const at::Tensor& state, int64_t step) const {
    return at::cat({at_step(a, step).bmm(state), at_step(v, step)}, 1);
  }
  at::Tensor next(const at::Tensor& state, int64_t step) const {
    return (state * at_step(decay, step).mT()).baddbmm(writers(step).mT(), written(state, step));
  }

  c10::DimVector batch_and_heads;
  at::Tensor q, v, decay, k, a, b;
  bool reads_first;
};

at::Tensor along_channels(const at::Tensor& terms) {
  return terms.sum(-1, true);
}

ByOperand run_forward(const ByOperand& s) {
  const Stepper r(s);
  at::Tensor state = Stepper::flat(s[la::STATE]);
  std::vector<at::Tensor> rows;
  for (int64_t step = 0; step < r.count(); ++step) {
    const at::Tensor before = std::exchange(state, r.next(state, step));
    rows.push_back(Stepper::at_step(r.q, step).bmm(r.reads_first ? before : state));
  }
  ByOperand found;
  found[la::VALUE] = r.joined(rows, r.v);
  found[la::STATE] = r.by_head(state);
  if (r.reads_first) {
    found[la::VALUE] =
        found[la::VALUE] + along_channels(s[la::QUERY] * s[la::BONUS] * s[la::KEY]) * s[la::VALUE];
  }
  return found;
}

/// The gradients of a Stepper's own vectors. GATE's is by the decay, and not its log.
ByOperand sweep_back(const Stepper& r, const ByOperand& s) {
  // States are kept at this distance, and those between are formed again.
  constexpr int64_t STRETCH = 64;
  std::vector<at::Tensor> kept = {Stepper::flat(s[la::STATE])};
  for (int64_t first = 0; first + STRETCH < r.count(); first += STRETCH) {
    kept.push_back(kept.back());
    for (int64_t i = 0; i < STRETCH; ++i) kept.back() = r.next(kept.back(), first + i);
  }
  const at::Tensor all_dout = Stepper::flat(s[la::DOUT]);
  at::Tensor dstate = Stepper::flat(s[la::DSTATE]);
  std::array<std::vector<at::Tensor>, la::BONUS> rows;
  rows.fill(std::vector<at::Tensor>(r.count()));
  for (; !kept.empty(); kept.pop_back()) {
    const int64_t first = (std::ssize(kept) - 1) * STRETCH;
    const int64_t end = std::min(first + STRETCH, r.count());
    std::vector<at::Tensor> states = {kept.back()};
    for (int64_t step = first; step < end; ++step) states.push_back(r.next(states.back(), step));
    for (int64_t step = end - 1; step >= first; --step) {
      const at::Tensor& before = states[step - first];
      const at::Tensor dout = Stepper::at_step(all_dout, step);
      const at::Tensor q = Stepper::at_step(r.q, step).mT();
      rows[la::QUERY][step] = dout.bmm((r.reads_first ? before : states[step - first + 1]).mT());
      if (!r.reads_first) dstate = dstate.baddbmm(q, dout);
      const at::Tensor dwritten = r.writers(step).bmm(dstate);
      const at::Tensor dwriters = r.written(before, step).bmm(dstate.mT());
      const at::Tensor dread = Stepper::at_step(dwritten, 0);
      rows[la::VALUE][step] = Stepper::at_step(dwritten, 1);
      rows[la::WRITER][step] = Stepper::at_step(dwriters, 0);
      rows[la::KEY][step] = Stepper::at_step(dwriters, 1);
      rows[la::PROBE][step] = dread.bmm(before.mT());
      rows[la::GATE][step] = along_channels(dstate * before).mT();
      dstate = (dstate * Stepper::at_step(r.decay, step).mT())
                   .baddbmm(Stepper::at_step(r.a, step).mT(), dread);
      if (r.reads_first) dstate = dstate.baddbmm(q, dout);
    }
  }
  ByOperand d;
  for (const int i : {la::QUERY, la::KEY, la::VALUE, la::GATE, la::PROBE, la::WRITER})
    d[i] = r.joined(rows[i], i == la::VALUE ? r.v : r.q);
  d[la::STATE] = r.by_head(dstate);
  return d;
}

ByOperand run_backward(const ByOperand& s) {
  const Stepper r(s);
  ByOperand d = sweep_back(r, s);
  const at::Tensor decay = r.by_head(r.decay);
  if (s[la::BETA].defined()) {
    const at::Tensor dwriter = d[la::KEY] + d[la::WRITER];
    d[la::BETA] = along_channels(dwriter * s[la::KEY]);
    d[la::KEY] = dwriter * s[la::BETA] - d[la::PROBE] * decay;
    d[la::GATE] = d[la::GATE] - d[la::PROBE] * s[la::KEY];
  }
  d[la::GATE] = (decay.size(3) == 1 ? along_channels(d[la::GATE]) : d[la::GATE]) * decay;
  if (r.reads_first) {
    const at::Tensor weight = along_channels(s[la::DOUT] * s[la::VALUE]);
    const at::Tensor pairs = s[la::QUERY] * s[la::KEY];
    d[la::QUERY] = d[la::QUERY] + weight * s[la::BONUS] * s[la::KEY];
    d[la::KEY] = d[la::KEY] + weight * s[la::BONUS] * s[la::QUERY];
    d[la::VALUE] = d[la::VALUE] + along_channels(pairs * s[la::BONUS]) * s[la::DOUT];
    d[la::BONUS] = (weight * pairs).sum(c10::IntArrayRef{0, 2}).unsqueeze(1);
  }
  return d;
}

}  // namespace

Tensors stepwise_results(const Terms& t, at::ScalarType dtype) {
  return results_from_steps(t, by_sequence(t, as_steps(t, dtype), run_forward));
}

ByOperand stepwise_gradients(const Terms& t, at::ScalarType dtype) {
  return gradients_from_steps(t, by_sequence(t, as_steps(t, dtype), run_backward));
}

}  // namespace flbench::spec::of_linear_attention
