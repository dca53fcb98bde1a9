// SPDX-License-Identifier: Apache-2.0
// One head's chunk of steps in fp32, and what it does to a state. The rows of each are its steps.
#pragma once

#include "ops_optimized/linear_attention/chunk.h"
#include "ops_optimized/linear_attention/cpu/matrix.h"

namespace flbench::linear_attention {
inline namespace CPU_CAPABILITY {

/// The operands, by Role. The query is scaled, and it and the key are normalized if asked.
struct Steps {
  explicit Steps(const Recurrence& p, int rows = CHUNK)
      : p(p),
        rows(rows),
        vectors(ROLES, {rows, p.width}),
        decays(rows, p.width),
        values(rows, p.value_width) {}

  bool uses(int role) const {
    return role == PROBES ? p.rule != Rule::Bonus : role != DIRECT || p.rule == Rule::LowRank;
  }
  Role key_role() const { return p.rule == Rule::LowRank ? DIRECT : SOLVED; }

  /// Rows past the last step leave a state as it is.
  void read(Span own, int own_head) {
    span = own;
    head = own_head;
    if (span.count < rows || p.repeats > 1) {
      for (Matrix& matrix : vectors) matrix.clear();
      values.clear();
    }
    for (int t = 0; t < rows; ++t) {
      read_decays(t);
      if (t < span.count) read_vectors(t);
    }
  }

  /// The gates of a step that has some, one for each channel.
  void read_gates(int t, float* target) const {
    const int64_t at = p.gate_at(p.gate_of(span.first + t), head, 0);
    read_floats(p.inputs[GATE], p.gate_dtype, at, p.gate_width, target);
  }
  bool has_gate(int t) const { return t < span.count && p.gate_of(span.first + t) >= 0; }

  const Recurrence& p;
  int rows;
  Span span = {};
  int head = 0;
  std::vector<Matrix> vectors;
  Matrix decays, values;
  float query_norms[CHUNK] = {}, key_norms[CHUNK] = {}, betas[CHUNK] = {};

 private:
  void read_decays(int t) {
    float* row = decays[t];
    std::fill_n(row, decays.pitch(), has_gate(t) ? 0 : 1);
    if (!has_gate(t)) return;
    read_gates(t, row);
    for (int c = 0; p.has(LOG_RATE) && c < p.gate_width; ++c)
      row[c] = p.activation(head, c)(row[c]).log_decay;
    if (p.gate_width == 1) {
      std::fill_n(row, decays.pitch(), std::exp(row[0]));
      return;
    }
    for (int r = 0; r < decays.register_count(); ++r)
      decays.registers(t)[r] = decays.registers(t)[r].exp();
  }

  /// Returns the inverse of its norm, or 1.
  float read_unit(Operand operand, int64_t row, Matrix& target, int t, float factor) const {
    read_floats(p.inputs[operand], p.dtype, p.key_at(row, head), p.width, target[t]);
    const float inverse = p.normalizes ? 1 / std::sqrt(target.dot(t, target, t) + NORM_EPSILON) : 1;
    target.scale_row(t, inverse * factor);
    return inverse;
  }

  void read_vectors(int t) {
    const int64_t step = span.first + t;
    if (p.query_of(step) >= 0)
      query_norms[t] = read_unit(QUERY, p.query_of(step), vectors[QUERIES], t, p.scale);
    key_norms[t] = read_unit(KEY, step, vectors[key_role()], t, 1);
    read_floats(p.inputs[VALUE], p.dtype, p.value_at(step, head), p.value_width, values[t]);
    if (p.rule == Rule::LowRank) {
      read_floats(p.inputs[PROBE], p.dtype, p.probe_at(step, head), p.width, vectors[PROBES][t]);
      read_floats(p.inputs[WRITER], p.dtype, p.probe_at(step, head), p.width, vectors[SOLVED][t]);
    } else if (p.rule == Rule::Delta) {
      read_floats(p.inputs[BETA], p.beta_dtype, step * p.heads + head, 1, betas + t);
      std::transform(vectors[SOLVED][t], vectors[SOLVED][t] + p.width, vectors[PROBES][t],
                     std::negate<>());
      vectors[SOLVED].scale_row(t, betas[t]);
    }
  }
};

struct Chunk : Steps {
  explicit Chunk(const Recurrence& p)
      : Steps(p), tiles(vectors), chunk_decay(1, p.width), v_new(values), bonus(1, p.width) {}

  /// Reads the nth of a sequence's chunks, and computes its decayed tiles and intra-chunk matrices.
  void prepare(Span steps, int n, int own_head) {
    read({steps.first + n * CHUNK, std::min(CHUNK, steps.count - n * CHUNK)}, own_head);
    std::fill_n(chunk_decay[0], chunk_decay.pitch(), 1);
    for (int i = 0; i < CHUNK; ++i) {
      for (const Role reader : {QUERIES, PROBES}) {
        if (is_early(reader)) read_earlier(reader, i);
      }
      pass_decay(i);
      for (const Role reader : {QUERIES, PROBES}) {
        if (!is_early(reader)) read_earlier(reader, i);
      }
      for (const Role writer : {SOLVED, DIRECT}) {
        if (!uses(writer)) continue;
        std::copy_n(vectors[writer][i], p.width, tiles[writer][i]);
        pairs[pairing(QUERIES, writer)][i][i] = own_weight(writer, i);
      }
    }
  }

  /// Solves for U by forward substitution, and leaves it in `v_new`.
  void solve(Matrix& state) {
    if (p.rule == Rule::LowRank) {
      v_new.set_matmul(matrix(PROBES_DIRECT), values);
    } else {
      v_new = values;
    }
    if (!uses(PROBES)) return;
    v_new.add_matmul(tiles[PROBES].scalars(), state);
    for (int i = 1; i < CHUNK; ++i)
      v_new.matmul_rows(i, 1, {pairs[PROBES_SOLVED][i], 0, 1}, v_new, 0, i, true);
  }

  void output(Matrix& state, Matrix& out) {
    out.set_matmul(tiles[QUERIES].scalars(), state);
    out.add_matmul(matrix(QUERIES_SOLVED), v_new);
    if (uses(DIRECT)) out.add_matmul(matrix(QUERIES_DIRECT), values);
  }

  void decay(Matrix& state) {
    for (int c = 0; p.has(GATE) && c < p.width; ++c) state.scale_row(c, chunk_decay[0][c]);
  }

  void advance(Matrix& state) {
    decay(state);
    state.add_matmul(tiles[SOLVED].scalars().transposed(), v_new);
    if (uses(DIRECT)) state.add_matmul(tiles[DIRECT].scalars().transposed(), values);
  }

  Scalars matrix(Pairing which) const { return {pairs[which][0], CHUNK, 1}; }
  static Pairing pairing(Role reader, Role writer) {
    return Pairing((reader == QUERIES ? 1 : 0) + (writer == DIRECT ? 2 : 0));
  }

  /// Readers are decayed from the chunk's start, and writers to its end.
  std::vector<Matrix> tiles;
  Matrix chunk_decay, v_new, bonus;
  float pairs[PAIRINGS][CHUNK][CHUNK] = {};

 private:
  bool is_early(Role reader) const {
    return p.rule == (reader == QUERIES ? Rule::Bonus : Rule::LowRank);
  }

  /// So far, each writer's tile is decayed up to this reader.
  void read_earlier(Role reader, int i) {
    if (!uses(reader)) return;
    for (int r = 0; r < chunk_decay.register_count(); ++r)
      tiles[reader].registers(i)[r] = vectors[reader].registers(i)[r] * chunk_decay.registers(0)[r];
    for (const Role writer : {SOLVED, DIRECT}) {
      for (int j = 0; uses(writer) && j < i; ++j)
        pairs[pairing(reader, writer)][i][j] = vectors[reader].dot(i, tiles[writer], j);
    }
  }

  void pass_decay(int i) {
    for (int r = 0; has_gate(i) && r < chunk_decay.register_count(); ++r) {
      const Vec factor = decays.registers(i)[r];
      chunk_decay.registers(0)[r] *= factor;
      for (const Role writer : {SOLVED, DIRECT}) {
        for (int j = 0; uses(writer) && j < i; ++j) tiles[writer].registers(j)[r] *= factor;
      }
    }
  }

  float own_weight(Role writer, int i) {
    if (p.rule != Rule::Bonus) return vectors[QUERIES].dot(i, vectors[writer], i);
    const float* given = p.in<float>(BONUS) + head * p.width;
    std::transform(given, given + p.width, vectors[writer][i], bonus[0], std::multiplies<>());
    return vectors[QUERIES].dot(i, bonus, 0);
  }
};

inline int chunks_in(Span steps) {
  return (steps.count + CHUNK - 1) / CHUNK;
}

/// Runs `Worker(p)(sequence, head)` for each of `heads`, on the threads that it is worth.
template <class Worker, class... Args>
void each_head(const Recurrence& p, int heads, Args... args) {
  const auto fmas = static_cast<double>(p.state_at(p.all_tokens * p.repeats, 0));
  cpu::parallel_tasks(p.packing.sequences * heads, 3 * fmas, [&] {
    return [worker = Worker(p, args...), heads](int64_t task) mutable {
      const FlushSubnormals flushed;
      worker(task / heads, static_cast<int>(task % heads));
    };
  });
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::linear_attention
