// SPDX-License-Identifier: Apache-2.0
// Plain access to operands, one element at a time. baseline.h includes it.
#pragma once

#include <cmath>

#include "flbench/kernel.h"

namespace flbench::baseline {
// The two builds of a function have one name and different bodies, so neither leaves its file.
namespace {

/// By its row-major index.
template <class T>
FLBENCH_ON_DEVICE float read(const TensorView& view, int64_t index) {
  return float(view.as<T>()[view.offset(index)]);
}

template <class T>
FLBENCH_ON_DEVICE void write(const TensorView& view, int64_t index, float value) {
  view.as<T>()[view.offset(index)] = T(value);
}

/// Of a vector that may be absent.
template <class T>
FLBENCH_ON_DEVICE float read_or(const T* values, int64_t index, float absent) {
  return values == nullptr ? absent : float(values[index]);
}

/// The sum of `term(i)` for i in [0, count). Every member of the Team calls it, and gets it.
template <class Term>
FLBENCH_ON_DEVICE float team_sum(int64_t count, Term term) {
  Team::Sum total = 0;
  for (int64_t i = Team::member(); i < count; i += Team::SIZE) total += term(i);
  return Team::sum(total);
}

template <class Term>
FLBENCH_ON_DEVICE float team_max(int64_t count, Term term) {
  float peak = -INFINITY;
  for (int64_t i = Team::member(); i < count; i += Team::SIZE) peak = fmaxf(peak, term(i));
  return Team::max(peak);
}

template <class Body>
FLBENCH_ON_DEVICE void team_each(int64_t count, Body body) {
  for (int64_t i = Team::member(); i < count; i += Team::SIZE) body(i);
}

}  // namespace
}  // namespace flbench::baseline
