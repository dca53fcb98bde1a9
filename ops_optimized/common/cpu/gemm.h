// SPDX-License-Identifier: Apache-2.0
// What the compute-bound CPU kernels share: a small register-blocked GEMM, and a task scheduler.
#pragma once

#include <ATen/Parallel.h>

#include <atomic>
#include <vector>

#include "ops_optimized/common/cpu/floats.h"

namespace flbench::cpu {
inline namespace CPU_CAPABILITY {

/// Fewer multiply-adds than this are done sooner than another thread is woken for them.
constexpr int64_t FMAS_WORTH_A_THREAD = 1 << 17;

/// The sum of all the lanes.
FLBENCH_INLINE float sum_of(const Floats& values) {
  return reduce_lanes(values, std::plus<>());
}

/// It starts as zeros. Its size is rounded up to whole Floats.
class Buffer {
 public:
  explicit Buffer(int64_t count) : values_((count + Floats::SIZE - 1) / Floats::SIZE, Floats(0)) {}

  float* data() { return reinterpret_cast<float*>(values_.data()); }
  Floats& operator[](int64_t index) { return values_[index]; }
  void clear() { std::ranges::fill(values_, Floats(0)); }

 private:
  std::vector<Floats> values_;
};

/// The A operand. Its values are broadcast one at a time, so it may be row-major or column-major.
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
void micro_kernel(Scalars a, Vectors b, int depth, Vectors c, bool accumulate) {
  Floats acc[ROWS];
#pragma GCC unroll 6
  for (int r = 0; r < ROWS; ++r) acc[r] = Floats(0);
#pragma GCC unroll 2
  for (int64_t i = 0; i < depth; ++i) {
    const Floats& right = b.data[i * b.stride];
#pragma GCC unroll 6
    for (int r = 0; r < ROWS; ++r)
      acc[r] = Math<float>::fma(a.data[r * a.row_stride + i * a.depth_stride], right, acc[r]);
  }
#pragma GCC unroll 6
  for (int r = 0; r < ROWS; ++r) {
    Floats& sum = c.data[r * c.stride];
    sum = accumulate ? sum + acc[r] : acc[r];
  }
}

/// c = a b, or c += a b, where b and c are one Floats wide. Six accumulators fill the registers.
[[gnu::flatten, gnu::noinline]] inline void gemm(Scalars a, Vectors b, int rows, int depth,
                                                 Vectors c, bool accumulate) {
  while (rows > 0) {
    const int count = rows >= 6 ? 6 : rows >= 4 ? 4 : 1;
    if (count == 6) micro_kernel<6>(a, b, depth, c, accumulate);
    if (count == 4) micro_kernel<4>(a, b, depth, c, accumulate);
    if (count == 1) micro_kernel<1>(a, b, depth, c, accumulate);
    a.data += count * a.row_stride;
    c.data += count * c.stride;
    rows -= count;
  }
}

/// Dynamic scheduling: each thread calls `make_worker()` once, and then calls the result with the
/// next unclaimed task until none is left.
template <class MakeWorker>
void parallel_tasks(int64_t tasks, double fmas, MakeWorker make_worker) {
  const int64_t threads =
      fmas < FMAS_WORTH_A_THREAD ? 1 : std::min<int64_t>(tasks, at::get_num_threads());
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    auto worker = make_worker();
    for (int64_t task = next++; task < tasks; task = next++) worker(task);
  });
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::cpu
