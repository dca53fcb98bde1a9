// SPDX-License-Identifier: Apache-2.0
// The `row` and `at` of row_operator.h on a CPU, where a value is a Floats. They offer two things
// more: row.each_ahead(visit), which is each() while the next row is fetched, for the slowest pass;
// and at.kept(), scratch space in cache that carries a value from pass to pass.
#pragma once

#include <cmath>
#include <utility>

#include "ops_optimized/common/cpu/memory.h"
#include "ops_optimized/common/row_operator.h"

namespace flbench::cpu {
inline namespace CPU_CAPABILITY {

/// Moves `part` into `total`. What the total cannot hold stays behind, as in Kahan's summation.
FLBENCH_INLINE void move_into(Floats& total, Floats& part) {
  const Floats sum = total + part;
  part = Math<float>::zero_unless_finite(part - (sum - total));
  total = sum;
}

/// Where one row lies. With `ACROSS`, the lanes hold neighbouring rows and need no reduction;
/// without, they hold neighbouring elements of one contiguous row.
template <class T, class Op, bool ACROSS>
struct Row {
  /// One Floats of every operand, loaded when asked for.
  template <bool WHOLE>
  struct At {
    FLBENCH_INLINE Floats in(int i) const {
      return read(row.operands.in[i] + row.origin + offset(), Op::PADDING);
    }

    FLBENCH_INLINE Floats column(int c) const {
      const auto* values = row.operands.columns[c];
      return values != nullptr ? read(values + offset(), 0) : Floats(c == 0 ? 1 : 0);
    }

    FLBENCH_INLINE void put(int o, const Floats& values) const {
      T* target = row.operands.out[o] + row.origin + offset();
      WHOLE ? store(values, target, row.bypass_cache) : store_some(values, target, row.lanes);
    }

    FLBENCH_INLINE void add(int s, const Floats& values) const {
      Floats& total = row.sums[index * Op::COLUMN_SUMS + s];
      total = total + values;
    }

    FLBENCH_INLINE Floats real(const Floats& values) const {
      if constexpr (WHOLE) return values;
      return Math<T>::zero_where_greater(lane_numbers<T>(), static_cast<float>(row.lanes - 1),
                                         values);
    }

    FLBENCH_INLINE Floats select(int64_t where, float there, float elsewhere) const {
      const int64_t lane = where - offset();
      if (lane < 0 || lane >= Floats::SIZE) return elsewhere;
      const Floats distance = Math<T>::abs(lane_numbers<T>() - static_cast<float>(lane));
      return Math<T>::where_negative(distance - 0.5F, there, elsewhere);
    }

    FLBENCH_INLINE Floats& kept() const { return row.scratch[index]; }

    FLBENCH_INLINE int64_t offset() const {
      return index * (ACROSS ? row.operands.inner : Floats::SIZE);
    }

    template <class Element>
    FLBENCH_INLINE Floats read(const Element* source, float padding) const {
      return relaned<Element, T>(WHOLE ? cpu::load(source)
                                       : load_some(source, row.lanes, 1, padding));
    }

    const Row& row;
    int64_t index;
  };

  /// A running sum of equal terms rounds the same way at each step, so each of `kept` is emptied
  /// every so often, and gets its earlier parts back at the end.
  template <class Visit, class... Kept>
  FLBENCH_INLINE void each(Visit visit, Kept&... kept) const {
    constexpr int64_t STEPS_IN_A_SUM = 32;
    int64_t first = 0;
    if constexpr (sizeof...(Kept) > 0) {
      if (whole > STEPS_IN_A_SUM) {
        Floats earlier[] = {std::exchange(kept, 0)...};
        for (; first + STEPS_IN_A_SUM <= whole; first += STEPS_IN_A_SUM) {
          visit_whole(visit, first, first + STEPS_IN_A_SUM);
          Floats* part = earlier;
          (move_into(*part++, kept), ...);
        }
        visit_whole(visit, first, whole);
        first = whole;
        const Floats* part = earlier;
        ((kept = kept + *part++), ...);
      }
    }
    visit_whole(visit, first, whole);
    for (int64_t i = whole; i < steps; ++i) {
      const At<false> at{*this, i};
      visit(at);
    }
  }

  template <class Visit>
  FLBENCH_INLINE void visit_whole(Visit& visit, int64_t first, int64_t end) const {
    for (int64_t i = first; i < end; ++i) {
      const At<true> at{*this, i};
      visit(at);
    }
  }

  template <class Visit>
  FLBENCH_INLINE void each_ahead(Visit visit) {
    const int64_t next = Op::REDUCES && has_next ? width() : 0;
    const int64_t ahead =
        ACROSS ? Floats::SIZE : std::max<int64_t>(next, PREFETCH_BYTES / sizeof(T));
    each([&](const auto& at) {
      for (const T* input : operands.in) prefetch(input + origin + at.offset() + ahead);
      visit(at);
    });
    is_fetched = true;
  }

  template <class Compute>
  FLBENCH_INLINE void write(Compute compute) {
    is_fetched ? each(compute) : each_ahead(compute);
  }

  FLBENCH_INLINE Floats max(const Floats& values) const {
    return finish(values, [](const Vec& a, const Vec& b) { return at::vec::clamp_min(a, b); });
  }
  FLBENCH_INLINE Floats sum(const Floats& values) const { return finish(values, std::plus<>()); }
  FLBENCH_INLINE Pair<Floats> sum(const Floats& a, const Floats& b) const {
    return {sum(a), sum(b)};
  }

  FLBENCH_INLINE Pair<Floats> peak_and_total() {
    Floats row_max = -INFINITY;
    each([&](const auto& at) { row_max = Math<T>::max(row_max, at.in(0)); });
    row_max = max(row_max);
    Floats total = 0;
    each_ahead([&](const auto& at) { total = total + Math<T>::exp(at.in(0) - row_max); });
    return {row_max, sum(total)};
  }

  float given(int i) const { return operands.given[i][number]; }
  FLBENCH_INLINE void save(int i, const Floats& value) const {
    operands.saved[i][number] = Math<T>::first(value);
  }
  int64_t index() const { return number; }
  int64_t width() const { return operands.width; }
  static bool any(bool flag) { return flag; }
  static bool may_hold(int64_t /*position*/) { return true; }
  static constexpr bool is_real() { return true; }
  static constexpr bool is_leader() { return true; }

  template <class Combine>
  FLBENCH_INLINE static Floats finish(const Floats& values, Combine combine) {
    if constexpr (ACROSS) return values;
    return reduce_lanes(values, combine);
  }

  const RowOperands<T, Op>& operands;
  Floats* scratch;
  Floats* sums;  ///< This thread's latest rows', [steps, COLUMN_SUMS].
  bool bypass_cache;
  int64_t number;
  int64_t origin;
  int64_t steps;
  int64_t whole;  ///< The first steps, which fill every lane. The others fill `lanes`.
  int64_t lanes;
  bool has_next;
  bool is_fetched = false;  ///< The next row.
};

}  // namespace CPU_CAPABILITY
}  // namespace flbench::cpu
