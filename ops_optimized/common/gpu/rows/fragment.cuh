// SPDX-License-Identifier: Apache-2.0
// The fragments of a row that one thread works on, and what all the row kernels have in common.
#pragma once

#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/gpu/reduce.cuh"

namespace flbench::gpu {

/// The `at` of row_operator.h.
template <class Op>
struct Element {
  __device__ float in(int i) const { return inputs[i]; }
  __device__ float column(int c) const { return columns[c]; }
  __device__ void put(int o, float value) { outputs[o] = value; }
  __device__ void add(int s, float value) { sums[s] += value; }
  __device__ float real(float value) const { return is_real ? value : 0; }
  __device__ float select(int64_t where, float there, float elsewhere) const {
    return static_cast<int>(where) - first == offset ? there : elsewhere;
  }

  float inputs[Op::INPUTS];
  float columns[AT_LEAST_ONE<Op::COLUMNS>];
  float outputs[AT_LEAST_ONE<Op::OUTPUTS>];
  float sums[AT_LEAST_ONE<Op::COLUMN_SUMS>];
  int first, offset;  ///< Their sum is the position in the row.
  bool is_real;
};

/// One pack of each of `COUNT` operands.
template <class T, int N, int COUNT>
struct Packs {
  __device__ void forget_origin() {
#pragma unroll
    for (int i = 0; i != COUNT; ++i) of[i].forget_origin();
  }

  Pack<T, N> of[AT_LEAST_ONE<COUNT>];
};

/// The columns at `N` neighbouring positions. An f32 column beside 16-bit rows takes two packs.
template <class T, class Op, int N>
struct ColumnPacks {
  using Column = ColumnOf<T, Op>;
  static constexpr int SIZE = N == 1 ? 1 : PACK_SIZE<Column>;
  static constexpr int PARTS = N / SIZE;

  __device__ float value(int c, int e) const { return packs.of[c * PARTS + e / SIZE][e % SIZE]; }

  Packs<Column, SIZE, Op::COLUMNS * PARTS> packs;
};

template <class Op>
struct Givens {
  template <class T>
  __device__ static Givens load(const RowOperands<T, Op>& operands, int64_t row) {
    Givens givens{};
#pragma unroll
    for (int i = 0; i != Op::GIVEN; ++i) {
      if (row < operands.outer) givens.of[i] = operands.given[i][row];
    }
    return givens;
  }

  float of[AT_LEAST_ONE<Op::GIVEN>];
};

template <class Op, int N>
struct ColumnSums {
  float of[AT_LEAST_ONE<Op::COLUMN_SUMS>][N] = {};
};

template <int N, bool ALIGNED, class T, class Hint = NoHint>
__device__ Pack<T, N> load_pack(const T* source, Hint hint = {}) {
  if (N == 1 || ALIGNED || misalignment(source) == 0) return Pack<T, N>::load(source, hint);
  return Pack<T, N>::gather([&](int e) { return source[e]; });
}

template <int N, bool ALIGNED, class T, class Op, class Hint = NoHint>
__device__ Packs<T, N, Op::INPUTS> load_inputs(const RowOperands<T, Op>& operands, int64_t offset,
                                               Hint hint = {}) {
  Packs<T, N, Op::INPUTS> packs;
#pragma unroll
  for (int i = 0; i < Op::INPUTS; ++i)
    packs.of[i] = load_pack<N, ALIGNED>(operands.in[i] + offset, hint);
  return packs;
}

template <int N, bool ALIGNED, class T, class Op>
__device__ ColumnPacks<T, Op, N> load_columns(const RowOperands<T, Op>& operands, int position) {
  using Columns = ColumnPacks<T, Op, N>;
  using Column = ColumnOf<T, Op>;
  Columns columns;
  const int64_t offset = position + (ALIGNED ? 0 : (-position & (N - 1)) * operands.shift_stride);
#pragma unroll
  for (int i = 0; i != Op::COLUMNS * Columns::PARTS; ++i) {
    const int c = i / Columns::PARTS;
    columns.packs.of[i] =
        operands.columns[c] != nullptr
            ? load_pack<Columns::SIZE, ALIGNED>(operands.columns[c] + offset +
                                                i % Columns::PARTS * Columns::SIZE)
            : Pack<Column, Columns::SIZE>::gather(
                  [=](int) { return Column(c == 0 ? 1.0F : 0.0F); });
  }
  return columns;
}

/// `N` neighbouring elements of a row.
template <class T, class Op, int N>
struct Fragment {
  template <class Visit>
  __device__ void each(Visit visit) const {
#pragma unroll
    for (int e = 0; e < N; ++e) visit(element(e));
  }

  /// `origin` is where the row starts in the outputs.
  template <class Compute>
  __device__ void write(Compute compute, const RowOperands<T, Op>& operands, int64_t origin,
                        ColumnSums<Op, N>& sums) const {
    float outputs[AT_LEAST_ONE<Op::OUTPUTS>][N];
#pragma unroll
    for (int e = 0; e < N; ++e) {
      Element<Op> at = element(e);
#pragma unroll
      for (int s = 0; s != Op::COLUMN_SUMS; ++s) at.sums[s] = sums.of[s][e];
      compute(at);
#pragma unroll
      for (int s = 0; s != Op::COLUMN_SUMS; ++s) sums.of[s][e] = at.sums[s];
#pragma unroll
      for (int o = 0; o != Op::OUTPUTS; ++o) outputs[o][e] = at.outputs[o];
    }
#pragma unroll
    for (int o = 0; o != Op::OUTPUTS; ++o) {
      const Pack<T, N> results = Pack<T, N>::round(outputs[o]);
      if (is_real) results.store(operands.out[o] + origin + position);
    }
  }

  __device__ Element<Op> element(int e) const {
    Element<Op> at{};
#pragma unroll
    for (int i = 0; i < Op::INPUTS; ++i) at.inputs[i] = inputs.of[i][e];
#pragma unroll
    for (int c = 0; c != Op::COLUMNS; ++c) at.columns[c] = columns.value(c, e);
    at.first = position;
    at.offset = e;
    at.is_real = is_real;
    return at;
  }

  Packs<T, N, Op::INPUTS> inputs;
  ColumnPacks<T, Op, N> columns;
  int position;
  bool is_real = true;
};

/// A contiguous row, cut into packs at the output's 16-byte boundaries. Unless `ALIGNED`, a few
/// elements are peeled off either end, and the row's first threads take them as scalars.
template <class T, bool ALIGNED>
struct RowSpan {
  static constexpr int N = PACK_SIZE<T>;
  static constexpr int MAX_PEELED = ALIGNED ? 0 : 2 * N;

  template <class Op>
  __device__ RowSpan(const RowOperands<T, Op>& operands, int64_t row)
      : origin(row * operands.width), width(row < operands.outer ? operands.width : 0) {
    const T* anchor = Op::OUTPUTS > 0 ? operands.out[0] : operands.in[0];
    head = ALIGNED ? 0 : min(width, (N - misalignment(anchor + origin)) % N);
    packs = static_cast<unsigned>(width - head) / N;
  }

  __device__ int position(int pack) const { return head + pack * N; }

  /// The position of a thread's peeled element, or -1.
  __device__ int peeled(int thread) const {
    if (ALIGNED) return -1;
    const int position = thread < head ? thread : thread + packs * N;
    return position < width ? position : -1;
  }

  int64_t origin;
  int width, head, packs;
};

/// The threads that share a row: `blocks` neighbouring blocks, or one threadIdx.y of a block.
struct RowGroup {
  __device__ explicit RowGroup(unsigned blocks)
      : rank(blocks == 1 ? 0 : blockIdx.x % blocks),
        first_row(int64_t{blocks == 1 ? blockIdx.x : blockIdx.x / blocks} * blockDim.y) {}

  /// This thread's index in the group.
  __device__ int thread() const { return rank * blockDim.x + threadIdx.x; }

  int rank;
  int64_t first_row;  ///< The block's first row.
};

/// The `row` of row_operator.h. A `Traversal` supplies each(), write() and for_tiles(body). The
/// last calls `body(tile)` on parts of the row held in registers, which offer
/// tile.for_fragments(visit).
template <class T, class Op, class Traversal, class Reducer>
struct Row {
  template <class Visit, class... Kept>
  __device__ void each(Visit visit, Kept&... /*sums*/) const {
    traversal.each(visit);
  }
  template <class Compute>
  __device__ void write(Compute compute) {
    traversal.write(compute);
  }

  __device__ float sum(float value) { return reducer.template reduce<Sums<1>>({value, 0}).first; }
  __device__ Pair<float> sum(float a, float b) { return reducer.template reduce<Sums<2>>({a, b}); }

  __device__ Pair<float> peak_and_total() {
    float row_max = OnlineSoftmax::IDENTITY;
    float total = 0;
    traversal.for_tiles([&](const auto& tile) {
      const float old_max = row_max;
      tile.for_fragments(
          [&](const auto& fragment) { row_max = fmaxf(row_max, fragment.inputs.of[0].max()); });
      float more = 0;
      tile.for_fragments([&](const auto& fragment) {
        fragment.each([&](const auto& at) { more += Math<T>::exp(at.in(0) - row_max); });
      });
      total = fmaf(total, Math<T>::exp(old_max - row_max), more);
    });
    return reducer.template reduce<OnlineSoftmax>({row_max, total});
  }

  __device__ bool any(bool flag) const { return reducer.any(flag); }
  __device__ bool may_hold(int64_t position) const { return traversal.may_hold(position); }
  __device__ float given(int i) const { return givens.of[i]; }
  __device__ void save(int i, float value) const {
    if (is_leader()) operands.saved[i][row] = value;
  }
  __device__ int64_t index() const { return row; }
  __device__ int64_t width() const { return operands.width; }
  __device__ bool is_real() const { return row < operands.outer; }
  __device__ bool is_leader() const { return thread == 0 && is_real(); }

  const RowOperands<T, Op>& operands;
  Traversal& traversal;
  Reducer& reducer;
  int64_t row;
  int thread;
  Givens<Op> givens = Givens<Op>::load(operands, row);
};

}  // namespace flbench::gpu
