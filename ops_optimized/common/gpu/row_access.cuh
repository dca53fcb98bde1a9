// SPDX-License-Identifier: Apache-2.0
// The three ways in which a group of threads walks one row. All offer the same interface:
//
//   Row::N                     elements of each input in a fragment
//   row.each(visit)            visit(in) on this thread's fragments; in is float[INPUTS][N]
//   row.reduce(value, Sum{})   combines one value from each of the row's threads
//   row.write(compute)         compute(in, out) on the fragments again; out is float[N]
//
// Elements beyond the row's ends read as Op::PADDING and are never written.
#pragma once

#include "ops_optimized/common/gpu/pack.cuh"
#include "ops_optimized/common/gpu/reduce.cuh"

namespace flbench::gpu {

/// Contiguous tensors of shape [outer, width, inner]. A row runs along `width`.
template <class T, class Op>
struct RowOperands {
  const T* in[Op::INPUTS];
  T* out;
  int64_t outer, width, inner;
};

/// One pack of each input.
template <class T, class Op, int N>
struct Fragment {
  Pack<T, N> packs[Op::INPUTS];

  template <class Visit>
  __device__ void visit(Visit function) const {
    float in[Op::INPUTS][N];
#pragma unroll
    for (int i = 0; i < Op::INPUTS * N; ++i) in[i / N][i % N] = packs[i / N][i % N];
    function(in);
  }

  template <class Compute>
  __device__ Pack<T, N> result(Compute compute) const {
    float out[N];
    visit([&](const auto& in) { compute(in, out); });
    return Pack<T, N>::round(out);
  }
};

/// A contiguous row, cut into packs at the output's 16-byte boundaries. Unless `ALIGNED`, the first
/// and last packs may be partial, and so go element by element, as does an input whose boundaries
/// fall elsewhere.
template <class T, class Op, bool ALIGNED>
class PackedRow {
 public:
  static constexpr int N = PACK_SIZE<T>;

  __device__ explicit PackedRow(const RowOperands<T, Op>& operands) {
    const int64_t row = int64_t{blockIdx.x} * blockDim.y + threadIdx.y;
    begin_ = ALIGNED ? 0 : misalignment(operands.out + row * operands.width);
    end_ = row < operands.outer ? begin_ + static_cast<int>(operands.width) : 0;
    const int64_t origin = row * operands.width - begin_;
#pragma unroll
    for (int i = 0; i < Op::INPUTS; ++i) in_[i] = operands.in[i] + origin;
    out_ = operands.out + origin;
  }

  __device__ bool has(int pack) const { return pack * N < end_; }

  __device__ Fragment<T, Op, N> load(int pack) const {
    Fragment<T, Op, N> fragment;
#pragma unroll
    for (int i = 0; i < Op::INPUTS; ++i) {
      const T* source = in_[i] + pack * N;
      if (ALIGNED || (is_whole(pack) && misalignment(source) == 0)) {
        fragment.packs[i] = Pack<T, N>::load(source);
      } else {
        fragment.packs[i] = Pack<T, N>::gather(
            [&](int e) { return holds(pack * N + e) ? source[e] : T(Op::PADDING); });
      }
    }
    return fragment;
  }

  __device__ void store(int pack, const Pack<T, N>& values) const {
    T* target = out_ + pack * N;
    if (ALIGNED || is_whole(pack)) {
      values.store(target);
    } else {
#pragma unroll
      for (int e = 0; e < N; ++e) {
        if (holds(pack * N + e)) target[e] = values.element(e);
      }
    }
  }

 private:
  __device__ bool holds(int element) const { return element >= begin_ && element < end_; }
  __device__ bool is_whole(int pack) const { return holds(pack * N) && holds(pack * N + N - 1); }

  const T* in_[Op::INPUTS];
  T* out_;
  int begin_, end_;  // the row's extent, in elements from the pointers above
};

/// Reads the row once, and keeps it in registers in its storage type: `PACKS` packs per thread.
template <class T, class Op, bool ALIGNED, int PACKS, int LANES>
class ResidentRow : public ReduceAlongX<LANES> {
 public:
  static constexpr int N = PACK_SIZE<T>;

  __device__ explicit ResidentRow(const RowOperands<T, Op>& operands) : row_(operands) {
    for_my_packs([&](int slot, int pack) { fragments_[slot] = row_.load(pack); });
  }

  template <class Visit>
  __device__ void each(Visit visit) const {
    for_my_packs([&](int slot, int) { fragments_[slot].visit(visit); });
  }

  template <class Compute>
  __device__ void write(Compute compute) const {
    for_my_packs([&](int slot, int pack) {
      Fragment<T, Op, N> fragment = fragments_[slot];
#pragma unroll
      for (auto& input : fragment.packs) input.forget_origin();
      row_.store(pack, fragment.result(compute));
    });
  }

 private:
  template <class Body>
  __device__ void for_my_packs(Body body) const {
#pragma unroll
    for (int slot = 0; slot < PACKS; ++slot) {
      const int pack = threadIdx.x + slot * blockDim.x;
      if (row_.has(pack)) body(slot, pack);
    }
  }

  PackedRow<T, Op, ALIGNED> row_;
  Fragment<T, Op, N> fragments_[PACKS];
};

/// For rows too wide for registers: every pass reads memory again. The writing pass runs from the
/// row's end, which the cache saw last.
template <class T, class Op, int LANES>
class StreamedRow : public ReduceAlongX<LANES> {
 public:
  static constexpr int N = PACK_SIZE<T>;

  __device__ explicit StreamedRow(const RowOperands<T, Op>& operands)
      : row_(operands), batches_(ceil_div(operands.width + N, BATCH * MAX_BLOCK_THREADS * N)) {}

  template <class Visit>
  __device__ void each(Visit visit) const {
    for (int batch = 0; batch < batches_; ++batch) {
      for_batch(batch, [&](int, const auto& fragment) { fragment.visit(visit); });
    }
  }

  template <class Compute>
  __device__ void write(Compute compute) const {
    for (int batch = batches_ - 1; batch >= 0; --batch) {
      for_batch(batch, [&](int pack, const auto& fragment) {
        row_.store(pack, fragment.result(compute));
      });
    }
  }

 private:
  static constexpr int BATCH = Op::INPUTS == 1 ? 4 : 2;

  template <class Body>
  __device__ void for_batch(int batch, Body body) const {
    const int first = batch * BATCH * MAX_BLOCK_THREADS + threadIdx.x;
    Fragment<T, Op, N> fragments[BATCH];
#pragma unroll
    for (int slot = 0; slot < BATCH; ++slot) {
      const int pack = first + slot * MAX_BLOCK_THREADS;
      if (row_.has(pack)) fragments[slot] = row_.load(pack);
    }
#pragma unroll
    for (int slot = 0; slot < BATCH; ++slot) {
      const int pack = first + slot * MAX_BLOCK_THREADS;
      if (row_.has(pack)) body(pack, fragments[slot]);
    }
  }

  PackedRow<T, Op, false> row_;
  int batches_;
};

/// For a reduction over any dimension but the last. Neighbouring threads take neighbouring rows,
/// so accesses still coalesce.
template <class T, class Op>
class StridedRow : public ReduceAlongY {
 public:
  static constexpr int N = 1;

  __device__ explicit StridedRow(const RowOperands<T, Op>& operands) : operands_(operands) {
    const int64_t row = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
    const int64_t span = operands.width * operands.inner;
    const int64_t start = row / operands.inner * span + row % operands.inner;
    first_ = start + threadIdx.y * operands.inner;
    last_ = row < operands.outer * operands.inner ? start + span : 0;
  }

  template <class Visit>
  __device__ void each(Visit visit) const {
    for_my_elements([&](int64_t, const auto& fragment) { fragment.visit(visit); });
  }

  template <class Compute>
  __device__ void write(Compute compute) const {
    for_my_elements([&](int64_t offset, const auto& fragment) {
      fragment.result(compute).store(operands_.out + offset);
    });
  }

 private:
  static constexpr int BATCH = 8;

  template <class Body>
  __device__ void for_my_elements(Body body) const {
    const int64_t step = blockDim.y * operands_.inner;
    for (int64_t first = first_; first < last_; first += BATCH * step) {
      Fragment<T, Op, 1> fragments[BATCH];
#pragma unroll
      for (int slot = 0; slot < BATCH; ++slot) {
        if (first + slot * step >= last_) continue;
#pragma unroll
        for (int i = 0; i < Op::INPUTS; ++i) {
          fragments[slot].packs[i] = Pack<T, 1>::load(operands_.in[i] + first + slot * step);
        }
      }
#pragma unroll
      for (int slot = 0; slot < BATCH; ++slot) {
        if (first + slot * step < last_) body(first + slot * step, fragments[slot]);
      }
    }
  }

  RowOperands<T, Op> operands_;
  int64_t first_, last_;
};

}  // namespace flbench::gpu
