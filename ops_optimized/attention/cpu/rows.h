// SPDX-License-Identifier: Apache-2.0
// Moves rows of any type and stride to and from the fp32 that the CPU kernels compute in.
#pragma once

#include "ops_optimized/common/cpu/gemm.h"
#include "ops_optimized/common/cpu/memory.h"
#include "ops_spec/attention/kernel_operands.h"

namespace flbench::attention {
inline namespace CPU_CAPABILITY {

using cpu::Buffer;
using cpu::Floats;
using cpu::gemm;
using cpu::parallel_tasks;
using cpu::Scalars;
using Math = cpu::Math<float>;

constexpr int LANES = Floats::SIZE;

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

}  // namespace CPU_CAPABILITY
}  // namespace flbench::attention
