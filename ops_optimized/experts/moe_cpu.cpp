// SPDX-License-Identifier: Apache-2.0
// The kernels between an expert layer's GEMMs on a CPU. They are bound by memory bandwidth. Against
// the baseline, the sort is a counting sort, and rows are moved a vector at a time.
#include <ATen/Parallel.h>

#include <numeric>
#include <vector>

#include "ops_optimized/common/cpu/memory.h"
#include "ops_optimized/experts/gate_math.h"

namespace flbench::experts {
namespace {

using cpu::Floats;

template <class T>
FLBENCH_INLINE Floats load_up_to(const T* source, int64_t count) {
  return count >= Floats::SIZE ? cpu::load(source) : cpu::load_some(source, count, 1, 0);
}

template <class T>
FLBENCH_INLINE void store_up_to(const Floats& values, T* target, int64_t count) {
  count >= Floats::SIZE ? cpu::store(values, target) : cpu::store_some(values, target, count);
}

template <class Body>
KernelResult each_row(int64_t rows, int64_t width, Body body) {
  at::parallel_for(0, rows, cpu::rows_worth_a_thread(width), [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) body(row);
  });
  return ran("rows_" FLBENCH_ISA);
}

KernelResult sort_pairs(const KernelCall& call) {
  const Routing r(call);
  std::vector<int32_t> next(r.experts + 1);
  for (int64_t i = 0; i < r.pairs; ++i) ++next[r.ids[i]];
  std::inclusive_scan(next.begin(), next.end() - 1, r.ends);
  std::exclusive_scan(next.begin(), next.end(), next.begin(), 0);
  for (int64_t i = 0; i < r.pairs; ++i)
    r.places[i] = r.ids[i] < r.experts ? next[r.ids[i]]++ : NOWHERE;
  return ran("counting_sort");
}

KernelResult spread(const KernelCall& call) {
  return cpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    const Move<typename decltype(tag)::Type> m(call);
    return each_row(m.tokens * m.top_k, m.width, [&](int64_t pair) {
      if (m.places[pair] != NOWHERE)
        std::copy_n(m.from + pair / m.top_k * m.width, m.width, m.to + m.places[pair] * m.width);
    });
  });
}

KernelResult combine(const KernelCall& call) {
  return cpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    const Move<typename decltype(tag)::Type> m(call);
    return each_row(m.tokens, m.top_k * m.width, [&](int64_t token) {
      for (int64_t at = 0; at < m.width; at += Floats::SIZE) {
        Floats sum = 0;
        for (int64_t slot = 0; slot < m.top_k; ++slot) {
          const int32_t place = m.places[token * m.top_k + slot];
          if (place != NOWHERE) sum = sum + load_up_to(m.from + place * m.width + at, m.width - at);
        }
        store_up_to(sum, m.to + token * m.width + at, m.width - at);
      }
    });
  });
}

template <class Unit, class T>
void gate_row(const Gate<T>& g, int64_t pair) {
  const int64_t first = g.places[pair] * g.width;
  const Floats weight = g.weights[pair];
  Floats dweight = 0;
  for (int64_t at = 0; g.places[pair] != NOWHERE && at < g.width; at += Floats::SIZE) {
    const int64_t rest = g.width - at;
    const int64_t gate_at = 2 * first + at;
    const Unit unit(load_up_to(g.inner + gate_at, rest),
                    load_up_to(g.inner + gate_at + g.width, rest));
    store_up_to(weight * unit.value(), g.hidden + first + at, rest);
    if (g.dh == nullptr) continue;
    const Floats dh = load_up_to(g.dh + first + at, rest);
    store_up_to(unit.dgate(weight * dh), g.dinner + gate_at, rest);
    store_up_to(unit.dup(weight * dh), g.dinner + gate_at + g.width, rest);
    dweight = dweight + dh * unit.value();
  }
  if (g.dh != nullptr) g.dweights[pair] = cpu::reduce_lanes(dweight, std::plus<>());
}

KernelResult gate(const KernelCall& call) {
  return cpu::dispatch_float(call.inputs[0].dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const Gate<T> g(call);
    return dispatch_activation<cpu::Math<T>>(g.activation, [&](auto unit) {
      return each_row(g.pairs, g.width,
                      [&](int64_t pair) { gate_row<typename decltype(unit)::Type>(g, pair); });
    });
  });
}

FLBENCH_CPU_KERNEL("moe:sort", sort_pairs);
FLBENCH_CPU_KERNEL("moe:spread", spread);
FLBENCH_CPU_KERNEL("moe:combine", combine);
FLBENCH_CPU_KERNEL("moe:gate", gate);
FLBENCH_CPU_KERNEL("moe_backward:gate", gate);

}  // namespace
}  // namespace flbench::experts
