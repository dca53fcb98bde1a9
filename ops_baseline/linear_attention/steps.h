// SPDX-License-Identifier: Apache-2.0
// Every rule of linear attention as one: S = decay S + b (a' S) + k v', with vectors in fp32.
#pragma once

#include "ops_baseline/common/baseline.h"
#include "ops_spec/linear_attention/kernel_operands.h"

namespace flbench::baseline {
namespace {

using namespace linear_attention;

template <class T>
T* allocate(const KernelCall& call, int64_t count) {
  return static_cast<T*>(call.workspace(count * sizeof(T)));
}

template <class From, class To>
KernelResult convert(const KernelCall& call, const From* source, To* target, int64_t count) {
  return each_element(call, count,
                      [=] FLBENCH_ON_DEVICE(int64_t i) { target[i] = To(float(source[i])); });
}

/// The call, with an fp32 copy in place of each 16-bit input.
Recurrence widened(const KernelCall& call) {
  Recurrence p(call);
  for (int i = 0; i < OPERANDS; ++i) {
    const TensorView& view = call.inputs[i];
    if (view.data == nullptr || i == OFFSETS || view.dtype == DType::F32) continue;
    auto* wide = allocate<float>(call, view.numel());
    p.inputs[i] = wide;
    dispatch_float(view.dtype, [&](auto tag) {
      return convert(call, view.as<typename decltype(tag)::Type>(), wide, view.numel());
    });
  }
  return p;
}

/// What q or k is multiplied by to normalize it. Every member of the Team calls it.
FLBENCH_ON_DEVICE float inverse_norm(const Recurrence& p, const float* row) {
  if (!p.normalizes) return 1;
  return 1 / sqrtf(team_sum(p.width, [=](int64_t c) { return row[c] * row[c]; }) + NORM_EPSILON);
}

FLBENCH_ON_DEVICE Activated gate_of(const Recurrence& p, int64_t step, int head, int channel) {
  const int64_t token = p.gate_of(step);
  if (token < 0) return {0, 0, 0};
  return p.activation(head, channel)(p.in<float>(GATE)[p.gate_at(token, head, channel)]);
}

/// Each is [steps, heads, width].
template <class T>
struct Vectors {
  Vectors(const KernelCall& call, const Recurrence& p) {
    for (T** own : {&q, &decay, &a, &b, &k})
      *own = allocate<T>(call, p.probe_at(p.all_tokens * p.repeats, 0));
  }

  T *q, *decay, *a, *b, *k;
};

Vectors<float> vectors_of(const KernelCall& call, const Recurrence& p) {
  const Vectors<float> x(call, p);
  each_row(call, p.all_tokens * p.repeats * p.heads, p.width, [=] FLBENCH_ON_DEVICE(int64_t row) {
    const int64_t step = row / p.heads;
    const auto head = static_cast<int>(row % p.heads);
    const float* q = p.in<float>(QUERY) + p.key_at(step / p.repeats, head);
    const float* k = p.in<float>(KEY) + p.key_at(step, head);
    const float q_scale = p.scale * inverse_norm(p, q);
    const float k_scale = inverse_norm(p, k);
    team_each(p.width, [&](int64_t c) {
      const int64_t at = row * p.width + c;
      x.q[at] = p.query_of(step) < 0 ? 0 : q[c] * q_scale;
      x.decay[at] = expf(gate_of(p, step, head, static_cast<int>(c)).log_decay);
      x.k[at] = k[c] * k_scale;
      x.a[at] = read_or(p.in<float>(PROBE), at, 0);
      x.b[at] = read_or(p.in<float>(WRITER), at, 0);
      if (p.rule != Rule::Delta) return;
      x.a[at] = -x.k[at] * x.decay[at];
      x.b[at] = x.k[at] *= p.in<float>(BETA)[row];
    });
  });
  return x;
}

}  // namespace
}  // namespace flbench::baseline
