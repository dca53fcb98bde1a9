// SPDX-License-Identifier: Apache-2.0
// What a row operator is, for the CPU's skeleton (cpu/rows.h) and the GPU's (gpu/rows.cuh). It
// supplies its mathematics in terms of Math::Value, which is one float or a vector of them:
//
//   template <class Math> struct Op : RowOperator {
//     template <class Row> void operator()(Row& row) const;
//   };
//
//   row.each(visit, sums...)  visit(at) on every element of the row; naming the variables that it
//                            adds to lets the skeleton keep them exact over a long row
//   row.sum(a), row.sum(a, b)   finish sums that each() has kept
//   row.peak_and_total()     the maximum of input 0, and the sum of exp(x - maximum)
//   row.write(compute)       compute(at) on every element; it must put() each output
//   row.given(i), row.save(i, v)   read and write the floats that belong to the row
//   row.any(flag)            true if it is for any row that must reduce in step with this one
//   row.may_hold(p)          false only if position p is not among this thread's elements
//   row.index(), row.width()
//   row.is_real()            false for GPU threads past the last row; they only join in the sums
//   row.is_leader()          true for one of a real row's threads
//
//   at.in(i), at.column(c)   this element of an input, and of a vector that all rows share
//   at.put(o, v)             this element of an output
//   at.add(s, v)             adds to this column's sum over all rows
//   at.real(v)               v, but 0 in lanes past the row's end
//   at.select(p, a, b)       a at position p of the row, and b elsewhere
#pragma once

#include <type_traits>

#include "flbench/kernel.h"
#include "ops_optimized/common/polynomial.h"

namespace flbench {

template <class Value>
struct Pair {
  Value first, second;
};

/// A call's inputs are INPUTS, COLUMNS and GIVEN operands, in that order, and its outputs are
/// OUTPUTS, COLUMN_SUMS and SAVED ones. Any others after them are the operator's own business.
struct RowOperator {
  static constexpr int INPUTS = 1;       ///< Contiguous [outer, width, inner].
  static constexpr int COLUMNS = 0;      ///< [width]. An absent first is ones, and a second zeros.
  static constexpr int GIVEN = 0;        ///< f32 [outer].
  static constexpr int OUTPUTS = 1;      ///< Shaped as the inputs.
  static constexpr int COLUMN_SUMS = 0;  ///< [width], or absent.
  static constexpr int SAVED = 0;        ///< f32 [outer].

  static constexpr bool TAKES_INNER = false;  ///< Whether `inner` may be more than 1.
  static constexpr bool REDUCES = true;       ///< Without sums, a row's parts are independent.
  /// Whether every call reads the columns, so that it pays to prepare them.
  static constexpr bool READS_COLUMNS = false;
  static constexpr float PADDING = 0;  ///< What at.in() is in lanes past the row's end.
  /// Whether what is added to the column sums needs neither a sum along the row nor a column.
  static constexpr bool SUMS_COLUMNS_ALONE = false;
  static constexpr bool HAS_F32_COLUMNS = false;
};

/// The same operator with f32 columns and column sums, whatever the type of the rows.
template <template <class> class Operator>
struct WithF32Columns {
  template <class Math>
  struct Of : Operator<Math> {
    explicit Of(const KernelCall& call) : Operator<Math>(call) {}
    static constexpr bool HAS_F32_COLUMNS = true;
  };
};

template <class T, class Op>
using ColumnOf = std::conditional_t<Op::HAS_F32_COLUMNS, float, T>;

/// Whether no call has rows of this type, so that a kernel for it need not be compiled.
template <class T, class Op>
constexpr bool IS_UNUSED = Op::HAS_F32_COLUMNS && std::is_same_v<T, float>;

template <class Op>
Op make_operator([[maybe_unused]] const KernelCall& call) {
  if constexpr (std::is_empty_v<Op>) {
    return {};
  } else {
    return Op(call);
  }
}

/// An array cannot be empty.
template <int COUNT>
constexpr int AT_LEAST_ONE = COUNT > 0 ? COUNT : 1;

template <class T, class Op>
struct RowOperands {
  using Column = ColumnOf<T, Op>;

  explicit RowOperands(const KernelCall& call)
      : outer(call.inputs[0].sizes[0]),
        width(call.inputs[0].sizes[1]),
        inner(call.inputs[0].sizes[2]) {
    const TensorView* next = call.inputs;
    for (int i = 0; i != Op::INPUTS; ++i) in[i] = next++->as<T>();
    for (int i = 0; i != Op::COLUMNS; ++i) columns[i] = next++->as<Column>();
    for (int i = 0; i != Op::GIVEN; ++i) given[i] = next++->as<float>();
    next = call.outputs;
    for (int i = 0; i != Op::OUTPUTS; ++i) out[i] = next++->as<T>();
    for (int i = 0; i != Op::COLUMN_SUMS; ++i) column_sums[i] = next++->as<Column>();
    for (int i = 0; i != Op::SAVED; ++i) saved[i] = next++->as<float>();
  }

  int64_t outer, width, inner;
  const T* in[Op::INPUTS] = {};
  const Column* columns[AT_LEAST_ONE<Op::COLUMNS>] = {};
  const float* given[AT_LEAST_ONE<Op::GIVEN>] = {};
  T* out[AT_LEAST_ONE<Op::OUTPUTS>] = {};
  Column* column_sums[AT_LEAST_ONE<Op::COLUMN_SUMS>] = {};
  float* saved[AT_LEAST_ONE<Op::SAVED>] = {};
  /// Between copies of a column, if gpu/rows/shifted_columns.cuh has made any.
  int64_t shift_stride = 0;
};

}  // namespace flbench
