// SPDX-License-Identifier: Apache-2.0
// The recurrence, token by token, with the state in memory. Its columns are independent of one
// another. So are its rows, once each step's a' S is known.
#pragma once

#include "ops_baseline/linear_attention/steps.h"

namespace flbench::baseline {
namespace {

/// One of `count` rows or columns of one state.
struct Line {
  FLBENCH_ON_DEVICE Line(const Recurrence& p, int64_t i, int count)
      : index(static_cast<int>(i % count)),
        head(static_cast<int>(i / count % p.heads)),
        state(i / count * p.width * p.value_width),
        steps(p.steps_of(i / count / p.heads)) {}

  int index, head;
  int64_t state;
  Span steps;
};

/// The weight of a step's own value in its result, under Rule::Bonus.
FLBENCH_ON_DEVICE float bonus_of(const Recurrence& p, const Vectors<float>& x, int64_t at,
                                 int head) {
  float sum = 0;
  for (int c = 0; p.rule == Rule::Bonus && c < p.width; ++c)
    sum += x.q[at + c] * p.in<float>(BONUS)[head * p.width + c] * x.k[at + c];
  return sum;
}

/// Each step's a' S goes to `reads`. That or `out` may be null.
KernelResult sweep_columns(const KernelCall& call, const Recurrence& p, const Vectors<float>& x,
                           float* states, float* out, float* reads) {
  const int64_t columns = p.value_at(p.packing.sequences, 0);
  return each_line(call, columns, [=] FLBENCH_ON_DEVICE(int64_t i) {
    const Line own(p, i, p.value_width);
    const auto place = [&](int c) { return own.state + c * p.value_width + own.index; };
    for (int c = 0; c < p.width; ++c) states[place(c)] = read_or(p.in<float>(STATE), place(c), 0);
    for (int64_t step = own.steps.first; step < own.steps.first + own.steps.count; ++step) {
      const int64_t at = p.probe_at(step, own.head);
      const float v = p.in<float>(VALUE)[p.value_at(step, own.head) + own.index];
      float read = 0;
      for (int c = 0; c < p.width; ++c) read += x.a[at + c] * states[place(c)];
      float result = bonus_of(p, x, at, own.head) * v;
      for (int c = 0; c < p.width; ++c) {
        const float before = states[place(c)];
        const float after = x.decay[at + c] * before + x.b[at + c] * read + x.k[at + c] * v;
        result += x.q[at + c] * (p.rule == Rule::Bonus ? before : after);
        states[place(c)] = after;
      }
      if (reads != nullptr) reads[p.value_at(step, own.head) + own.index] = read;
      if (out != nullptr && p.query_of(step) >= 0)
        out[p.value_at(p.query_of(step), own.head) + own.index] = result;
    }
  });
}

FLBENCH_ON_DEVICE float dout_of(const Recurrence& p, int64_t step, int head, int column) {
  const int64_t token = p.query_of(step);
  return token < 0 ? 0 : p.in<float>(DOUT)[p.value_at(token, head) + column];
}

/// The gradients of the first state, the values and the reads.
KernelResult sweep_columns_back(const KernelCall& call, const Recurrence& p,
                                const Vectors<float>& x, float* dstates, float* dvalues,
                                float* dreads) {
  const int64_t columns = p.value_at(p.packing.sequences, 0);
  return each_line(call, columns, [=] FLBENCH_ON_DEVICE(int64_t i) {
    const Line own(p, i, p.value_width);
    const auto place = [&](int c) { return own.state + c * p.value_width + own.index; };
    for (int c = 0; c < p.width; ++c) dstates[place(c)] = read_or(p.in<float>(DSTATE), place(c), 0);
    for (int64_t step = own.steps.first + own.steps.count - 1; step >= own.steps.first; --step) {
      const int64_t at = p.probe_at(step, own.head);
      const float dout = dout_of(p, step, own.head, own.index);
      const float early = p.rule == Rule::Bonus ? dout : 0;
      float dread = 0;
      float dv = bonus_of(p, x, at, own.head) * dout;
      for (int c = 0; c < p.width; ++c) {
        dstates[place(c)] += x.q[at + c] * (dout - early);
        dread += x.b[at + c] * dstates[place(c)];
        dv += x.k[at + c] * dstates[place(c)];
      }
      for (int c = 0; c < p.width; ++c) {
        dstates[place(c)] =
            x.decay[at + c] * dstates[place(c)] + x.a[at + c] * dread + x.q[at + c] * early;
      }
      dreads[p.value_at(step, own.head) + own.index] = dread;
      dvalues[p.value_at(step, own.head) + own.index] = dv;
    }
  });
}

/// The gradients of the vectors, and in `decay` that of its log, without the bonus's term.
///
/// That last is the dot product of a row of the state with its gradient. It is carried back from
/// the end by adding what each step reads and taking away what it writes, so no state has to be
/// kept. Those nearly cancel, hence the doubles.
Vectors<double> sweep_rows(const KernelCall& call, const Recurrence& p, const Vectors<float>& x,
                           const float* reads, const float* dreads) {
  const Vectors<double> d(call, p);
  auto* memory = allocate<double>(call, p.state_at(p.packing.sequences, 0));
  each_line(call, p.probe_at(p.packing.sequences, 0), [=] FLBENCH_ON_DEVICE(int64_t i) {
    const Line own(p, i, p.width);
    const auto row = [&](int n) -> double& { return memory[own.state + n * p.width + own.index]; };
    const auto given = [&](Operand state, int n) {
      return read_or(p.in<float>(state), own.state + own.index * p.value_width + n, 0);
    };
    const float* values = p.in<float>(VALUE);
    const bool is_early = p.rule == Rule::Bonus;
    const int64_t end = own.steps.first + own.steps.count;
    for (int n = 0; n < p.value_width; ++n) row(n) = given(STATE, n);
    for (int64_t step = own.steps.first; step < end; ++step) {
      const int64_t at = p.probe_at(step, own.head) + own.index;
      const int64_t first = p.value_at(step, own.head);
      double da = 0;
      double dq = 0;
      for (int n = 0; n < p.value_width; ++n) {
        const double before = row(n);
        row(n) = x.decay[at] * before + double{x.b[at]} * reads[first + n] +
                 double{x.k[at]} * values[first + n];
        da += before * dreads[first + n];
        dq += (is_early ? before : row(n)) * dout_of(p, step, own.head, n);
      }
      d.a[at] = da;
      d.q[at] = dq;
    }
    double state_dot = 0;
    for (int n = 0; n < p.value_width; ++n) {
      state_dot += row(n) * given(DSTATE, n);
      row(n) = given(DSTATE, n);
    }
    for (int64_t step = end - 1; step >= own.steps.first; --step) {
      const int64_t at = p.probe_at(step, own.head) + own.index;
      const int64_t first = p.value_at(step, own.head);
      double db = 0;
      double dk = 0;
      for (int n = 0; n < p.value_width; ++n) {
        const double from_output = double{x.q[at]} * dout_of(p, step, own.head, n);
        const double after = is_early ? row(n) : row(n) + from_output;
        db += after * reads[first + n];
        dk += after * values[first + n];
        row(n) = x.decay[at] * after + double{x.a[at]} * dreads[first + n] +
                 (is_early ? from_output : 0);
      }
      d.b[at] = db;
      d.k[at] = dk;
      state_dot += (is_early ? 0 : x.q[at] * d.q[at]) - x.b[at] * db - x.k[at] * dk;
      const double decayed = state_dot;
      state_dot += (is_early ? x.q[at] * d.q[at] : 0) + x.a[at] * d.a[at];
      d.decay[at] = p.rule == Rule::Delta ? state_dot : decayed;  // there, a has the decay in it
    }
  });
  return d;
}

}  // namespace
}  // namespace flbench::baseline
