// SPDX-License-Identifier: Apache-2.0
// The backward of the value heads that share one key head, in one sequence. It recomputes the chunk
// states in a forward pass, and then goes through the chunks in reverse.
#pragma once

#include <numeric>

#include "ops_optimized/linear_attention/cpu/chunk.h"

namespace flbench::linear_attention {
inline namespace CPU_CAPABILITY {

class Backward {
 public:
  /// `partials` is [sequences, heads, 2, width] of zeros: for the rate, then the bias or the bonus.
  Backward(const Recurrence& p, double* partials)
      : p_(p),
        all_partials_(partials),
        chunk_(p),
        dstate_(p.width, p.value_width),
        state_t_(p.value_width, p.width),
        dstate_t_(state_t_),
        dout_(chunk_.values),
        dread_(dout_),
        dvalues_(dout_),
        gradients_(chunk_.vectors),
        dlog_decay_(chunk_.decays) {}

  void operator()(int64_t sequence, int key_head) {
    steps_ = p_.steps_of(sequence);
    const int chunks = chunks_in(steps_);
    if (std::ssize(states_) <= chunks) states_.resize(chunks + 1, dstate_);
    if (p_.group > 1) group_sums_.assign(size_t{2} * steps_.count * p_.width, 0);
    for (int head = key_head * p_.group; head < (key_head + 1) * p_.group; ++head) {
      partials_ = all_partials_ + 2 * p_.probe_at(sequence, head);
      states_[0].read(p_.in<float>(STATE), p_.state_at(sequence, head));
      for (int n = 0; n + 1 < chunks; ++n) {
        chunk_.prepare(steps_, n, head);
        chunk_.solve(states_[n]);
        chunk_.advance(states_[n + 1] = states_[n]);
      }
      dstate_.read(p_.in<float>(DSTATE), p_.state_at(sequence, head));
      for (int n = chunks - 1; n >= 0; --n) {
        chunk_.prepare(steps_, n, head);
        chunk_.solve(states_[n]);
        backward_state(states_[n]);
        dispatch_rule(p_.rule, [&](auto rules) { within_channels<decltype(rules)>(); });
        for (int t = 0; t < chunk_.span.count; ++t) write_step(t);
      }
      dstate_.write(p_.out<float>(STATE), p_.state_at(sequence, head));
    }
  }

 private:
  Matrix& rows_of(Role role) {
    return role == QUERIES  ? dout_
           : role == PROBES ? dread_
           : role == SOLVED ? chunk_.v_new
                            : chunk_.values;
  }

  /// Takes the state's gradient back through the chunk, with every GEMM over value columns.
  void backward_state(Matrix& state) {
    Chunk& c = chunk_;
    dout_.clear();
    for (int t = 0; t < c.span.count; ++t) {
      const int64_t token = p_.query_of(c.span.first + t);
      if (token >= 0)
        read_floats(p_.inputs[DOUT], p_.dtype, p_.value_at(token, c.head), p_.value_width,
                    dout_[t]);
    }
    dread_.set_matmul(c.tiles[SOLVED].scalars(), dstate_);
    dread_.add_matmul(c.matrix(QUERIES_SOLVED).transposed(), dout_);
    for (int j = CHUNK - 2; c.uses(PROBES) && j >= 0; --j)
      dread_.matmul_rows(j, 1, {&c.pairs[PROBES_SOLVED][j + 1][j], 0, CHUNK}, dread_, j + 1,
                         CHUNK - 1 - j, true);
    if (c.uses(DIRECT)) {
      dvalues_.set_matmul(c.tiles[DIRECT].scalars(), dstate_);
      dvalues_.add_matmul(c.matrix(PROBES_DIRECT).transposed(), dread_);
      dvalues_.add_matmul(c.matrix(QUERIES_DIRECT).transposed(), dout_);
    }

    state_t_.set_transpose(state);
    dstate_t_.set_transpose(dstate_);
    for (const Role role : {QUERIES, PROBES, SOLVED, DIRECT}) {
      if (!c.uses(role)) continue;
      gradients_[role].set_matmul(rows_of(role).scalars(), role < SOLVED ? state_t_ : dstate_t_);
      for (const Role writer : {SOLVED, DIRECT}) {
        for (int i = 0; role < SOLVED && c.uses(writer) && i < CHUNK; ++i) {
          for (int j = 0; j <= i; ++j)
            dpairs_[Chunk::pairing(role, writer)][i][j] = rows_of(role).dot(i, rows_of(writer), j);
        }
      }
    }

    c.decay(dstate_);
    dstate_.add_matmul(c.tiles[QUERIES].scalars().transposed(), dout_);
    if (c.uses(PROBES)) dstate_.add_matmul(c.tiles[PROBES].scalars().transposed(), dread_);
  }

  template <class Rules>
  void within_channels() {
    ChannelGradients<Rules, Vec> w;
    for (int r = 0; r < dlog_decay_.register_count(); ++r) {
      Vec state_dot(0);
      for (int n = 0; n < p_.value_width; ++n)
        state_dot += state_t_.registers(n)[r] * dstate_t_.registers(n)[r];
      for (int t = 0; t < CHUNK; ++t) {
        w.decays[t] = chunk_.decays.registers(t)[r];
        for (int role = 0; role < ROLES; ++role) {
          w.vectors[role][t] = chunk_.vectors[role].registers(t)[r];
          w.gradients[role][t] = gradients_[role].registers(t)[r];
        }
      }
      w.compute(state_dot, [&](Pairing pairing, int i, int j) { return dpairs_[pairing][i][j]; });
      for (int t = 0; t < CHUNK; ++t) {
        dlog_decay_.registers(t)[r] = w.dlog_decay[t];
        for (int role = 0; role < ROLES; ++role)
          gradients_[role].registers(t)[r] = w.gradients[role][t];
      }
    }
  }

  void write_step(int t) {
    const int64_t step = chunk_.span.first + t;
    const int head = chunk_.head;
    write_floats(p_.outputs[VALUE], p_.dtype, p_.value_at(step, head), p_.value_width,
                 (chunk_.uses(DIRECT) ? dvalues_ : dread_)[t]);
    if (chunk_.has_gate(t)) write_gate(t);
    if (p_.rule == Rule::Delta) through_delta_rule(t);
    if (p_.rule == Rule::Bonus) through_bonus(t);
    if (p_.rule == Rule::LowRank) {
      write_floats(p_.outputs[PROBE], p_.dtype, p_.probe_at(step, head), p_.width,
                   gradients_[PROBES][t]);
      write_floats(p_.outputs[WRITER], p_.dtype, p_.probe_at(step, head), p_.width,
                   gradients_[SOLVED][t]);
    }
    gradients_[QUERIES].scale_row(t, p_.scale);
    if (p_.normalizes) {
      through_norm(gradients_[QUERIES], chunk_.vectors[QUERIES], t, p_.scale,
                   chunk_.query_norms[t]);
      through_norm(gradients_[SOLVED], chunk_.vectors[PROBES], t, -1, chunk_.key_norms[t]);
    }
    if (p_.query_of(step) >= 0) write_shared(QUERY, p_.query_of(step), t, gradients_[QUERIES][t]);
    write_shared(KEY, step, t, gradients_[chunk_.key_role()][t]);
  }

  void write_gate(int t) {
    float* gradient = dlog_decay_[t];
    if (p_.gate_width == 1) gradient[0] = std::accumulate(gradient, gradient + p_.width, 0.0F);
    if (p_.has(LOG_RATE)) {
      float gates[MAX_WIDTH];
      chunk_.read_gates(t, gates);
      for (int c = 0; c < p_.gate_width; ++c) {
        const Activated gate = p_.activation(chunk_.head, c)(gates[c]);
        partials_[c] += gradient[c] * gate.by_rate;
        gradient[c] *= gate.slope;
        partials_[p_.width + c] += gradient[c];
      }
    }
    write_floats(p_.outputs[GATE], p_.gate_dtype,
                 p_.gate_at(p_.gate_of(chunk_.span.first + t), chunk_.head, 0), p_.gate_width,
                 gradient);
  }

  void through_delta_rule(int t) {
    const float dbeta = -gradients_[SOLVED].dot(t, chunk_.vectors[PROBES], t);
    write_floats(p_.outputs[BETA], p_.beta_dtype, (chunk_.span.first + t) * p_.heads + chunk_.head,
                 1, &dbeta);
    gradients_[SOLVED].scale_row(t, chunk_.betas[t]);
    gradients_[SOLVED].add_to_row(t, -1, gradients_[PROBES], t);
  }

  void through_bonus(int t) {
    const float weight = dpairs_[QUERIES_SOLVED][t][t];
    const float* bonus = p_.in<float>(BONUS) + chunk_.head * p_.width;
    const float* q = chunk_.vectors[QUERIES][t];
    const float* k = chunk_.vectors[SOLVED][t];
    for (int c = 0; c < p_.width; ++c) {
      gradients_[QUERIES][t][c] += weight * bonus[c] * k[c];
      gradients_[SOLVED][t][c] += weight * bonus[c] * q[c];
      partials_[p_.width + c] += weight * q[c] * k[c];
    }
  }

  /// `vectors` has the normalized row, times `length`.
  static void through_norm(Matrix& gradient, Matrix& vectors, int t, float length, float inverse) {
    if (length != 0)
      gradient.add_to_row(t, -gradient.dot(t, vectors, t) / length / length, vectors, t);
    gradient.scale_row(t, inverse);
  }

  /// The gradient of q or k, which the group's last head writes for them all.
  void write_shared(Operand operand, int64_t row, int t, float* own) {
    if (p_.group > 1) {
      float* sum = &group_sums_[(2 * (chunk_.span.first + t - steps_.first) + operand) * p_.width];
      for (int c = 0; c < p_.width; ++c) own[c] = sum[c] += own[c];
    }
    if ((chunk_.head + 1) % p_.group == 0)
      write_floats(p_.outputs[operand], p_.dtype, p_.key_at(row, chunk_.head), p_.width, own);
  }

  const Recurrence& p_;
  double* all_partials_;
  double* partials_ = nullptr;
  Span steps_ = {};
  Chunk chunk_;
  std::vector<Matrix> states_;
  Matrix dstate_, state_t_, dstate_t_, dout_, dread_, dvalues_;
  std::vector<Matrix> gradients_;
  Matrix dlog_decay_;
  float dpairs_[PAIRINGS][CHUNK][CHUNK] = {};
  std::vector<float> group_sums_;
};

}  // namespace CPU_CAPABILITY
}  // namespace flbench::linear_attention
