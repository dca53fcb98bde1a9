// SPDX-License-Identifier: Apache-2.0
// What the CPU kernels that are bound by multiply-adds share.
#pragma once

#include <ATen/Parallel.h>

#include <atomic>
#include <vector>

#include "ops_optimized/common/cpu/floats.h"

namespace flbench::cpu {
inline namespace CPU_CAPABILITY {

/// Fewer multiply-adds than this are done sooner than another thread is woken for them.
constexpr int64_t PRODUCTS_WORTH_A_THREAD = 1 << 17;

/// Of all the lanes.
FLBENCH_INLINE float sum_of(const Floats& values) {
  return reduce_lanes(values, std::plus<>());
}

/// Zeros at first. Its size is rounded up to whole Floats.
class Buffer {
 public:
  explicit Buffer(int64_t count) : values_((count + Floats::SIZE - 1) / Floats::SIZE, Floats(0)) {}

  float* data() { return reinterpret_cast<float*>(values_.data()); }
  Floats& operator[](int64_t index) { return values_[index]; }
  void clear() { std::ranges::fill(values_, Floats(0)); }

 private:
  std::vector<Floats> values_;
};

/// Values that are broadcast one at a time, so that they may lie in either order.
struct Scalars {
  Scalars transposed() const { return {data, depth_stride, row_stride}; }

  const float* data;
  int64_t row_stride, depth_stride;
};

struct Vectors {
  Floats* data;
  int64_t stride = 1;
};

template <int ROWS>
void multiply_rows(Scalars a, Vectors b, int depth, Vectors sums, bool adds) {
  Floats held[ROWS];
#pragma GCC unroll 6
  for (int r = 0; r < ROWS; ++r) held[r] = Floats(0);
#pragma GCC unroll 2
  for (int64_t i = 0; i < depth; ++i) {
    const Floats& right = b.data[i * b.stride];
#pragma GCC unroll 6
    for (int r = 0; r < ROWS; ++r)
      held[r] = Math<float>::fma(a.data[r * a.row_stride + i * a.depth_stride], right, held[r]);
  }
#pragma GCC unroll 6
  for (int r = 0; r < ROWS; ++r) {
    Floats& sum = sums.data[r * sums.stride];
    sum = adds ? sum + held[r] : held[r];
  }
}

/// sums = a b, or sums += a b if `adds`. Six rows of sums fill the registers.
[[gnu::flatten, gnu::noinline]] inline void multiply(Scalars a, Vectors b, int rows, int depth,
                                                     Vectors sums, bool adds) {
  while (rows > 0) {
    const int count = rows >= 6 ? 6 : rows >= 4 ? 4 : 1;
    if (count == 6) multiply_rows<6>(a, b, depth, sums, adds);
    if (count == 4) multiply_rows<4>(a, b, depth, sums, adds);
    if (count == 1) multiply_rows<1>(a, b, depth, sums, adds);
    a.data += count * a.row_stride;
    sums.data += count * sums.stride;
    rows -= count;
  }
}

/// The threads take tasks in order, as each is free. One calls `make_worker()` once, and then the
/// result with each of its tasks.
template <class MakeWorker>
void share_tasks(int64_t tasks, double products, MakeWorker make_worker) {
  const int64_t threads =
      products < PRODUCTS_WORTH_A_THREAD ? 1 : std::min<int64_t>(tasks, at::get_num_threads());
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    auto worker = make_worker();
    for (int64_t task = next++; task < tasks; task = next++) worker(task);
  });
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::cpu
