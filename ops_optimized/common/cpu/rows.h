// SPDX-License-Identifier: Apache-2.0
// The CPU skeleton of every row operator. An operator supplies its mathematics:
//
//   template <class Math> struct Op {
//     static constexpr int INPUTS = ...;
//     static constexpr float PADDING = ...;  // an input value that changes no reduction
//     template <class Row> void operator()(const Row& row) const;
//   };
//
//   row.each(visit)            visit(in, kept) on each Floats of the row
//   row.each_ahead(visit)      the same, while the next row is fetched; for the slowest pass
//   row.max(v), row.sum(v)     finish a reduction that was kept lane by lane
//   row.write(compute)         stores compute(in, kept)
//
// in[i] loads input i. `kept` is scratch space, in cache, that carries values from pass to pass.
#pragma once

#include <ATen/Parallel.h>

#include <memory>

#include "ops_optimized/common/cpu/memory.h"

namespace flbench::cpu {
inline namespace CPU_CAPABILITY {
namespace rows_detail {

/// One Floats of every input, loaded when asked for.
template <class T, class Op, bool WHOLE>
struct Inputs {
  const T* const* rows;
  int64_t offset;
  int64_t count;

  FLBENCH_INLINE Floats operator[](int i) const {
    return WHOLE ? cpu::load(rows[i] + offset) : load_some(rows[i] + offset, count, 1, Op::PADDING);
  }
};

/// Where one row lies. With `ACROSS`, the lanes hold neighbouring rows and need no reduction;
/// without, they hold neighbouring elements of one contiguous row.
template <class T, class Op, bool ACROSS>
struct Row {
  const T* in[Op::INPUTS];
  T* out;
  Floats* kept;
  int64_t whole;    ///< Steps that fill every lane.
  int64_t partial;  ///< The steps after them, which fill `lanes`.
  int64_t lanes;
  int64_t step;
  int64_t next_row;  ///< The offset of the row that this thread takes next.
  bool bypass_cache;

  template <class Visit>
  FLBENCH_INLINE void each(Visit visit) const {
    walk([&](const auto& inputs, Floats& scratch) { visit(inputs, scratch); });
  }

  template <class Visit>
  FLBENCH_INLINE void each_ahead(Visit visit) const {
    walk([&](const auto& inputs, Floats& scratch) {
      for (const T* input : in) prefetch(input + inputs.offset + next_row);
      visit(inputs, scratch);
    });
  }

  template <class Compute>
  FLBENCH_INLINE void write(Compute compute) const {
    walk([&](const auto& inputs, const Floats& scratch) {
      const Floats result = compute(inputs, scratch);
      inputs.count == Floats::SIZE ? store(result, out + inputs.offset, bypass_cache)
                                   : store_some(result, out + inputs.offset, inputs.count);
    });
  }

  FLBENCH_INLINE Floats max(const Floats& values) const {
    return finish(values, [](const Vec& a, const Vec& b) { return at::vec::clamp_min(a, b); });
  }
  FLBENCH_INLINE Floats sum(const Floats& values) const { return finish(values, std::plus<>()); }

 private:
  template <class Body>
  FLBENCH_INLINE void walk(Body body) const {
    for (int64_t i = 0; i < whole; ++i) {
      body(Inputs<T, Op, true>{in, i * step, Floats::SIZE}, kept[i]);
    }
    for (int64_t i = whole; i < whole + partial; ++i) {
      body(Inputs<T, Op, false>{in, i * step, lanes}, kept[i]);
    }
  }

  template <class Combine>
  FLBENCH_INLINE static Floats finish(const Floats& values, Combine combine) {
    if constexpr (ACROSS) return values;
    Vec all = values.parts[0];
    for (int r = 1; r < Floats::REGISTERS; ++r) all = combine(all, values.parts[r]);
    return at::vec::vec_reduce_all<float>(combine, all);
  }
};

template <class T, class Op, bool ACROSS>
[[gnu::flatten]] void compute_rows(const KernelCall& call, int64_t first, int64_t end) {
  const int64_t width = call.outputs[0].sizes[1];
  const int64_t inner = call.outputs[0].sizes[2];
  const int64_t groups = (inner + Floats::SIZE - 1) / Floats::SIZE;
  const bool bypass_cache =
      overflows_cache<T>(call) && is_line_aligned(call.outputs[0].data) &&
      (ACROSS ? inner : width) * static_cast<int64_t>(sizeof(T)) % CACHE_LINE == 0;
  const auto scratch =
      std::make_unique_for_overwrite<Floats[]>(ACROSS ? width : width / Floats::SIZE + 1);
  for (int64_t index = first; index < end; ++index) {
    Row<T, Op, ACROSS> row{};
    int64_t offset = index * width;
    if constexpr (ACROSS) {
      const int64_t column = index % groups * Floats::SIZE;
      offset = index / groups * width * inner + column;
      row.lanes = std::min(Floats::SIZE, inner - column);
      row.whole = row.lanes == Floats::SIZE ? width : 0;
      row.partial = width - row.whole;
    } else {
      row.lanes = width % Floats::SIZE;
      row.whole = width / Floats::SIZE;
      row.partial = row.lanes > 0 ? 1 : 0;
    }
    row.step = ACROSS ? inner : Floats::SIZE;
    row.next_row = ACROSS ? Floats::SIZE : width;
    for (int i = 0; i < Op::INPUTS; ++i) row.in[i] = call.inputs[i].as<T>() + offset;
    row.out = call.outputs[0].as<T>() + offset;
    row.kept = scratch.get();
    row.bypass_cache = bypass_cache;
    Op{}(row);
  }
  if (bypass_cache) finish_bypassing();
}

}  // namespace rows_detail

/// Runs `Operator` on each row of contiguous [outer, width, inner] operands.
template <template <class> class Operator>
KernelResult rows(const KernelCall& call) {
  return dispatch_float(call, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    using Op = Operator<Math<T>>;
    const TensorView& out = call.outputs[0];
    const bool across = out.sizes[2] > 1;
    const int64_t tasks = out.sizes[0] * ((out.sizes[2] + Floats::SIZE - 1) / Floats::SIZE);
    const int64_t grain = std::max<int64_t>(1, ELEMENTS_WORTH_A_THREAD * tasks / out.numel());
    at::parallel_for(0, tasks, grain, [&](int64_t first, int64_t end) {
      across ? rows_detail::compute_rows<T, Op, true>(call, first, end)
             : rows_detail::compute_rows<T, Op, false>(call, first, end);
    });
    return ran(across ? "rows_strided_" FLBENCH_ISA : "rows_" FLBENCH_ISA);
  });
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::cpu
