// SPDX-License-Identifier: Apache-2.0
// Moves rows of any type and stride to and from the fp32 that the CPU kernels compute in.
#pragma once

#include <ATen/Parallel.h>

#include <atomic>
#include <vector>

#include "ops_optimized/common/cpu/memory.h"
#include "ops_optimized/common/cpu/products.h"
#include "ops_spec/attention/kernel_operands.h"

namespace flbench::attention {
inline namespace CPU_CAPABILITY {

using cpu::Floats;
using Math = cpu::Math<float>;

constexpr int LANES = Floats::SIZE;

/// Zeros at first. Its size is rounded up to whole Floats.
class Buffer {
 public:
  explicit Buffer(int64_t count) : values_((count + LANES - 1) / LANES, Floats(0)) {}

  float* data() { return reinterpret_cast<float*>(values_.data()); }
  Floats& operator[](int64_t index) { return values_[index]; }
  void clear() { std::ranges::fill(values_, Floats(0)); }

 private:
  std::vector<Floats> values_;
};

/// Reads the row at `offset` into every `step`th float of `target`.
inline void read_row(const Rows& rows, DType dtype, int64_t offset, float* target, int step = 1) {
  cpu::dispatch_float(dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    const T* source = static_cast<const T*>(rows.data) + offset;
    int64_t c = 0;
    for (; step == 1 && rows.channel_stride == 1 && c + cpu::Vec::size() <= rows.width;
         c += cpu::Vec::size()) {
      cpu::Vec wide;
      if constexpr (std::is_same_v<T, float>) {
        wide = cpu::Vec::loadu(source + c);
      } else {
        at::vec::load_to_float(source + c, wide);
      }
      wide.store(target + c);
    }
    for (; c < rows.width; ++c) target[c * step] = float(source[c * rows.channel_stride]);
    return KernelResult{};
  });
}

/// Writes `count` values, each times `factor`, from every `step`th float of `source`.
inline void write_row(void* data, DType dtype, int64_t offset, int count, const float* source,
                      int step, float factor) {
  cpu::dispatch_float(dtype, [&](auto tag) {
    using T = typename decltype(tag)::Type;
    for (int64_t c = 0; c < count; ++c)
      static_cast<T*>(data)[offset + c] = T(source[c * step] * factor);
    return KernelResult{};
  });
}

/// The threads take tasks in order, as each is free. One calls `make_worker()` once, and then the
/// result with each of its tasks.
template <class MakeWorker>
void share_tasks(int64_t tasks, double products, MakeWorker make_worker) {
  const int64_t threads =
      products < cpu::PRODUCTS_WORTH_A_THREAD ? 1 : std::min<int64_t>(tasks, at::get_num_threads());
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    auto worker = make_worker();
    for (int64_t task = next++; task < tasks; task = next++) worker(task);
  });
}

}  // namespace CPU_CAPABILITY
}  // namespace flbench::attention
