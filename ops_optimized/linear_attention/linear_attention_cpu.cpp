// SPDX-License-Identifier: Apache-2.0
// Chunkwise linear attention on a CPU. The bound is FMA throughput. The baseline updates one column
// of the state at a time, in scalars. Here a thread keeps a head's state in its cache, and takes
// chunks of 16 steps as register-blocked GEMMs. Decoding uses the recurrent form, a step at a time.
#include "ops_optimized/linear_attention/cpu/backward.h"

namespace flbench::linear_attention {
inline namespace CPU_CAPABILITY {
namespace {

void write_results(const Steps& steps, Matrix& out) {
  const Recurrence& p = steps.p;
  for (int t = 0; t < steps.span.count; ++t) {
    const int64_t token = p.query_of(steps.span.first + t);
    if (token >= 0)
      write_floats(p.outputs[OUT], p.dtype, p.value_at(token, steps.head), p.value_width, out[t]);
  }
}

struct Forward {
  explicit Forward(const Recurrence& p)
      : p(p), chunk(p), state(p.width, p.value_width), out(chunk.values) {}

  void operator()(int64_t sequence, int head) {
    const Span steps = p.steps_of(sequence);
    state.read(p.in<float>(STATE), p.state_at(sequence, head));
    for (int n = 0; n < chunks_in(steps); ++n) {
      chunk.prepare(steps, n, head);
      chunk.solve(state);
      chunk.output(state, out);
      chunk.advance(state);
      write_results(chunk, out);
    }
    state.write(p.out<float>(FINAL_STATE), p.state_at(sequence, head));
  }

  const Recurrence& p;
  Chunk chunk;
  Matrix state, out;
};

struct Decode {
  explicit Decode(const Recurrence& p)
      : p(p), step(p, 1), state(p.width, p.value_width), v_new(step.values), out(step.values) {}

  void operator()(int64_t sequence, int head) {
    const Span steps = p.steps_of(sequence);
    state.read(p.in<float>(STATE), p.state_at(sequence, head));
    for (int t = 0; t < steps.count; ++t) {
      step.read({steps.first + t, 1}, head);
      advance();
      write_results(step, out);
    }
    state.write(p.out<float>(FINAL_STATE), p.state_at(sequence, head));
  }

  void advance() {
    const bool is_delta = p.rule == Rule::Delta;
    float* probe = step.vectors[PROBES][0];
    if (is_delta)
      std::transform(probe, probe + p.width, step.decays[0], probe, std::multiplies<>());
    v_new.set_matmul(step.vectors[PROBES].scalars(), state);
    if (is_delta) v_new.add_to_row(0, 1, step.values, 0);
    for (int c = 0; c < p.width; ++c) {
      const Vec decay(step.decays[0][c]);
      const Vec solved(step.vectors[SOLVED][0][c]);
      const Vec direct(step.vectors[DIRECT][0][c]);
      Vec* row = state.registers(c);
      for (int r = 0; r < state.register_count(); ++r)
        row[r] =
            decay * row[r] + solved * v_new.registers(0)[r] + direct * step.values.registers(0)[r];
    }
    out.set_matmul(step.vectors[QUERIES].scalars(), state);
  }

  const Recurrence& p;
  Steps step;
  Matrix state, v_new, out;
};

KernelResult forward(const KernelCall& call) {
  const Recurrence p(call);
  each_head<Forward>(p, p.heads);
  return ran("chunks_" FLBENCH_ISA);
}

KernelResult decode(const KernelCall& call) {
  const Recurrence p(call);
  each_head<Decode>(p, p.heads);
  return ran("state_in_cache_" FLBENCH_ISA);
}

KernelResult backward(const KernelCall& call) {
  const Recurrence p(call);
  std::vector<double> partials(2 * p.probe_at(p.packing.sequences, 0));
  each_head<Backward>(p, p.key_heads, partials.data());
  for (const Operand parameter : {BONUS, LOG_RATE, GATE_BIAS}) {
    if (!p.has(parameter)) continue;
    const int count = parameter == LOG_RATE ? 1 : p.gate_width;
    std::vector<double> sums(size_t{1} * p.heads * count);
    for (int64_t row = 0; row < p.packing.sequences * p.heads; ++row) {
      const double* own = &partials[(2 * row + (parameter == LOG_RATE ? 0 : 1)) * p.width];
      for (int c = 0; c < p.gate_width; ++c) sums[row % p.heads * count + c % count] += own[c];
    }
    std::ranges::copy(sums, p.out<float>(parameter));
  }
  return ran("chunks_" FLBENCH_ISA);
}

FLBENCH_LINEAR_ATTENTION(FLBENCH_CPU_KERNEL, forward, backward, decode)

}  // namespace
}  // namespace CPU_CAPABILITY
}  // namespace flbench::linear_attention
