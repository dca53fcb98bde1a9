// SPDX-License-Identifier: Apache-2.0
// The kernels between an expert layer's GEMMs, one element at a time. In the sort, each expert
// walks all the pairs.
#include "ops_baseline/activation/gelu_formula.h"
#include "ops_baseline/activation/silu_formula.h"
#include "ops_baseline/common/baseline.h"
#include "ops_spec/experts/kernel_operands.h"
#ifdef FLBENCH_FOR_GPU
#include "ops_spec/experts/id_check.cuh"
#endif

namespace flbench::baseline {
namespace {

using experts::Activation;
using experts::NOWHERE;

KernelResult sort_pairs(const KernelCall& call) {
  const experts::Routing r(call);
  return each_line(call, r.experts + 1, [=] FLBENCH_ON_DEVICE(int64_t expert) {
    int32_t place = 0;
    for (int64_t i = 0; i < r.pairs; ++i) {
#ifdef FLBENCH_FOR_GPU
      if (expert == 0) experts::checked_id(r.ids[i], r.experts);
#endif
      place += r.ids[i] < expert ? 1 : 0;
    }
    for (int64_t i = 0; i < r.pairs; ++i) {
      if (r.ids[i] == expert) r.places[i] = expert < r.experts ? place++ : NOWHERE;
    }
    if (expert < r.experts) r.ends[expert] = place;
  });
}

template <class T>
struct Spread {
  static KernelResult run(const KernelCall& call) {
    const experts::Move<T> m(call);
    return each_element(call, m.tokens * m.top_k * m.width, [=] FLBENCH_ON_DEVICE(int64_t i) {
      const int64_t pair = i / m.width;
      const int64_t column = i % m.width;
      if (m.places[pair] != NOWHERE)
        m.to[m.places[pair] * m.width + column] = m.from[pair / m.top_k * m.width + column];
    });
  }
};

template <class T>
struct Combine {
  static KernelResult run(const KernelCall& call) {
    const experts::Move<T> m(call);
    return each_element(call, m.tokens * m.width, [=] FLBENCH_ON_DEVICE(int64_t i) {
      float sum = 0;
      for (int64_t slot = 0; slot < m.top_k; ++slot) {
        const int32_t place = m.places[i / m.width * m.top_k + slot];
        if (place != NOWHERE) sum += float(m.from[place * m.width + i % m.width]);
      }
      m.to[i] = T(sum);
    });
  }
};

template <class T>
struct Gate {
  static KernelResult run(const KernelCall& call) {
    const experts::Gate<T> g(call);
    const bool is_silu = g.activation == Activation::Silu;
    const bool use_tanh = g.activation == Activation::GeluTanh;
    return each_row(call, g.pairs, g.width, [=] FLBENCH_ON_DEVICE(int64_t pair) {
      const int64_t first = g.places[pair] * g.width;
      const float weight = g.weights[pair];
      const float dweight = team_sum(g.places[pair] == NOWHERE ? 0 : g.width, [&](int64_t i) {
        const float gate = float(g.inner[2 * first + i]);
        const float up = float(g.inner[2 * first + g.width + i]);
        const float activated = is_silu ? silu_value(gate) : gelu_value(gate, use_tanh);
        g.hidden[first + i] = T(weight * activated * up);
        if (g.dh == nullptr) return 0.0F;
        const float dh = float(g.dh[first + i]);
        const float slope = is_silu ? silu_slope(gate) : gelu_slope(gate, use_tanh);
        g.dinner[2 * first + i] = T(weight * dh * up * slope);
        g.dinner[2 * first + g.width + i] = T(weight * dh * activated);
        return dh * activated * up;
      });
      if (g.dh != nullptr && Team::member() == 0) g.dweights[pair] = dweight;
    });
  }
};

FLBENCH_KERNEL("moe:sort", FLBENCH_BASELINE_PLATFORM, "baseline", sort_pairs);
FLBENCH_BASELINE("moe:spread", Spread, inputs[0]);
FLBENCH_BASELINE("moe:combine", Combine, inputs[0]);
FLBENCH_BASELINE("moe:gate", Gate, inputs[0]);
FLBENCH_BASELINE("moe_backward:gate", Gate, inputs[0]);

}  // namespace
}  // namespace flbench::baseline
