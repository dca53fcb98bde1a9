// SPDX-License-Identifier: Apache-2.0
// Linear attention in its recurrent form, and the chain rule from that back to the operands.
#include "ops_baseline/linear_attention/sweeps.h"

#ifdef FLBENCH_FOR_GPU
#include "ops_spec/linear_attention/packing_check.cuh"
#endif

namespace flbench::baseline {
namespace {

/// An fp32 buffer for each output, which is the output itself if it has that type.
struct WideOutputs {
  explicit WideOutputs(const KernelCall& call) {
    for (int i = 0; i < call.output_count; ++i) {
      const TensorView& view = call.outputs[i];
      const bool is_own = view.data == nullptr || view.dtype == DType::F32;
      data[i] = is_own ? view.as<float>() : allocate<float>(call, view.numel());
      if (!is_own) clear(call, data[i], view.numel());
    }
  }

  static KernelResult clear(const KernelCall& call, float* values, int64_t count) {
    return each_element(call, count, [=] FLBENCH_ON_DEVICE(int64_t i) { values[i] = 0; });
  }

  /// `result` is that of the last launch.
  KernelResult narrowed(const KernelCall& call, KernelResult result) const {
    for (int i = 0; i < call.output_count && result.code == KernelResult::Ran; ++i) {
      const TensorView& view = call.outputs[i];
      if (data[i] == view.data) continue;
      result = dispatch_float(view.dtype, [&](auto tag) {
        return convert(call, data[i], view.as<typename decltype(tag)::Type>(), view.numel());
      });
    }
    if (result.code != KernelResult::Ran) return result;
#ifdef __CUDACC__
    return closed(call, Recurrence(call), ran("token_by_token"));
#else
    return ran("token_by_token");
#endif
  }

  float* data[GRADIENTS] = {};
};

float* state_or_workspace(const KernelCall& call, const Recurrence& p, float* state) {
  return state != nullptr ? state : allocate<float>(call, p.state_at(p.packing.sequences, 0));
}

KernelResult recur(const KernelCall& call) {
  const Recurrence p = widened(call);
  const WideOutputs out(call);
  float* states = state_or_workspace(call, p, out.data[FINAL_STATE]);
  return out.narrowed(call,
                      sweep_columns(call, p, vectors_of(call, p), states, out.data[OUT], nullptr));
}

FLBENCH_ON_DEVICE int64_t steps_in_use(const Recurrence& p) {
  const Span last = p.steps_of(p.packing.sequences - 1);
  return last.first + last.count;
}

/// Leaves in d.q and d.k the gradients of the normalized q and k. Each channel's term of a
/// parameter's gradient goes to d.a for the rate, and to d.b for the bias or the bonus.
void chain_heads(const KernelCall& call, const Recurrence& p, const Vectors<float>& x,
                 const Vectors<double>& d, const WideOutputs& out) {
  each_row(call, p.all_tokens * p.repeats * p.heads, p.width, [=] FLBENCH_ON_DEVICE(int64_t row) {
    const int64_t step = row / p.heads;
    if (step >= steps_in_use(p)) return;
    const auto head = static_cast<int>(row % p.heads);
    const int64_t first = row * p.width;
    if (p.rule == Rule::Delta) {
      const float* k = p.in<float>(KEY) + p.key_at(step, head);
      const float dbeta = inverse_norm(p, k) * team_sum(p.width, [&](int64_t c) {
                            return k[c] * (d.b[first + c] + d.k[first + c]);
                          });
      if (Team::member() == 0) out.data[BETA][row] = dbeta;
    }
    const float weight = team_sum(p.rule == Rule::Bonus ? p.value_width : 0, [&](int64_t n) {
      return p.in<float>(DOUT)[row * p.value_width + n] *
             p.in<float>(VALUE)[row * p.value_width + n];
    });
    team_each(p.width, [&](int64_t c) {
      const int64_t at = first + c;
      if (p.rule == Rule::Delta)
        d.k[at] = p.in<float>(BETA)[row] * (d.b[at] + d.k[at]) - x.decay[at] * d.a[at];
      if (p.rule == Rule::LowRank) {
        out.data[PROBE][at] = static_cast<float>(d.a[at]);
        out.data[WRITER][at] = static_cast<float>(d.b[at]);
      }
      const Activated gate = gate_of(p, step, head, static_cast<int>(c));
      d.a[at] = d.decay[at] * gate.by_rate;
      d.b[at] = d.decay[at] *= gate.slope;
      if (p.rule == Rule::Bonus) {
        d.q[at] += weight * p.in<float>(BONUS)[head * p.width + c] * x.k[at];
        d.k[at] += weight * p.in<float>(BONUS)[head * p.width + c] * x.q[at];
        d.b[at] = weight * x.q[at] * x.k[at];
      }
      if (p.gate_width > 1 && p.gate_of(step) >= 0)
        out.data[GATE][p.probe_at(p.gate_of(step), head) + c] = static_cast<float>(d.decay[at]);
    });
    if (p.gate_width != 1 || p.gate_of(step) < 0) return;
    const float dgate = team_sum(p.width, [&](int64_t c) { return d.decay[first + c]; });
    if (Team::member() == 0) out.data[GATE][p.gate_at(p.gate_of(step), head, 0)] = dgate;
  });
}

/// The gradient of q or k: summed over the value heads that share it, then through its norm.
KernelResult chain_keys(const KernelCall& call, const Recurrence& p, Operand operand,
                        const double* by_head, float* gradient) {
  const int steps_apart = operand == QUERY ? p.repeats : 1;
  const int64_t rows = p.all_tokens * p.repeats / steps_apart * p.key_heads;
  return each_row(call, rows, p.width, [=] FLBENCH_ON_DEVICE(int64_t row) {
    const int64_t step = (row / p.key_heads + 1) * steps_apart - 1;
    if (step >= steps_in_use(p)) return;
    const double* first = by_head + p.probe_at(step, static_cast<int>(row % p.key_heads) * p.group);
    const auto total = [&](int64_t c) {
      double sum = 0;
      for (int member = 0; member < p.group; ++member) sum += first[member * p.width + c];
      return static_cast<float>(sum) * (operand == QUERY ? p.scale : 1);
    };
    const float* given = p.in<float>(operand) + row * p.width;
    const float inverse = inverse_norm(p, given);
    const float along =
        team_sum(p.normalizes ? p.width : 0, [&](int64_t c) { return given[c] * total(c); });
    team_each(p.width, [&](int64_t c) {
      gradient[row * p.width + c] = inverse * (total(c) - given[c] * inverse * inverse * along);
    });
  });
}

/// Each of a parameter's `count` elements gets the sum of its channels' terms at every step.
void reduce_partials(const KernelCall& call, const Recurrence& p, const double* partials,
                     float* gradient, int64_t count) {
  const int64_t channels = p.probe_at(1, 0) / count;
  each_row(call, count, p.all_tokens, [=] FLBENCH_ON_DEVICE(int64_t i) {
    const float sum = team_sum(steps_in_use(p) * channels, [&](int64_t term) {
      return partials[(term / channels * count + i) * channels + term % channels];
    });
    if (Team::member() == 0) gradient[i] = sum;
  });
}

KernelResult recur_backward(const KernelCall& call) {
  const Recurrence p = widened(call);
  const WideOutputs out(call);
  const Vectors<float> x = vectors_of(call, p);
  auto* reads = allocate<float>(call, call.inputs[VALUE].numel());
  auto* dreads = allocate<float>(call, call.inputs[VALUE].numel());
  float* states = state_or_workspace(call, p, out.data[STATE]);
  sweep_columns(call, p, x, states, nullptr, reads);
  sweep_columns_back(call, p, x, states, out.data[VALUE], dreads);
  const Vectors<double> d = sweep_rows(call, p, x, reads, dreads);
  chain_heads(call, p, x, d, out);
  for (const Operand parameter : {BONUS, LOG_RATE, GATE_BIAS}) {
    if (!p.has(parameter)) continue;
    reduce_partials(call, p, parameter == LOG_RATE ? d.a : d.b, out.data[parameter],
                    call.inputs[parameter].numel());
  }
  chain_keys(call, p, QUERY, d.q, out.data[QUERY]);
  return out.narrowed(call, chain_keys(call, p, KEY, d.k, out.data[KEY]));
}

FLBENCH_KERNEL("chunk_kda", FLBENCH_BASELINE_PLATFORM, "baseline", recur);
FLBENCH_KERNEL("chunk_kda_backward", FLBENCH_BASELINE_PLATFORM, "baseline", recur_backward);
FLBENCH_KERNEL("chunk_gated_delta_rule", FLBENCH_BASELINE_PLATFORM, "baseline", recur);
FLBENCH_KERNEL("chunk_gated_delta_rule_backward", FLBENCH_BASELINE_PLATFORM, "baseline",
               recur_backward);
FLBENCH_KERNEL("chunk_gated_delta_product", FLBENCH_BASELINE_PLATFORM, "baseline", recur);
FLBENCH_KERNEL("chunk_gated_delta_product_backward", FLBENCH_BASELINE_PLATFORM, "baseline",
               recur_backward);
FLBENCH_KERNEL("chunk_dplr_delta_rule", FLBENCH_BASELINE_PLATFORM, "baseline", recur);
FLBENCH_KERNEL("chunk_dplr_delta_rule_backward", FLBENCH_BASELINE_PLATFORM, "baseline",
               recur_backward);
FLBENCH_KERNEL("chunk_iplr_delta_rule", FLBENCH_BASELINE_PLATFORM, "baseline", recur);
FLBENCH_KERNEL("chunk_iplr_delta_rule_backward", FLBENCH_BASELINE_PLATFORM, "baseline",
               recur_backward);
FLBENCH_KERNEL("chunk_rwkv6", FLBENCH_BASELINE_PLATFORM, "baseline", recur);
FLBENCH_KERNEL("chunk_rwkv6_backward", FLBENCH_BASELINE_PLATFORM, "baseline", recur_backward);
FLBENCH_KERNEL("chunk_rwkv7", FLBENCH_BASELINE_PLATFORM, "baseline", recur);
FLBENCH_KERNEL("chunk_rwkv7_backward", FLBENCH_BASELINE_PLATFORM, "baseline", recur_backward);
FLBENCH_KERNEL("fused_recurrent_kda", FLBENCH_BASELINE_PLATFORM, "baseline", recur);
FLBENCH_KERNEL("fused_recurrent_gated_delta_rule", FLBENCH_BASELINE_PLATFORM, "baseline", recur);
FLBENCH_KERNEL("fused_recurrent_dplr_delta_rule", FLBENCH_BASELINE_PLATFORM, "baseline", recur);
FLBENCH_KERNEL("fused_recurrent_rwkv7", FLBENCH_BASELINE_PLATFORM, "baseline", recur);

}  // namespace
}  // namespace flbench::baseline
