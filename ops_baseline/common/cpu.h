// SPDX-License-Identifier: Apache-2.0
// What every CPU baseline needs: PyTorch's thread pool and its 16-bit types.
#pragma once

#include <ATen/Parallel.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <algorithm>

#include "flbench/kernel.h"

#define FLBENCH_BASELINE_PLATFORM "cpu"
#define FLBENCH_ON_DEVICE

namespace flbench::baseline {

template <class Body>
KernelResult dispatch_float(const KernelCall& call, Body body) {
  return flbench::dispatch_float<c10::Half, c10::BFloat16>(call, body);
}

template <class Body>
KernelResult dispatch_float(DType dtype, Body body) {
  return flbench::dispatch_float<c10::Half, c10::BFloat16>(dtype, body);
}

/// Runs `body(i)` for i in [0, count) on all threads. Each i covers `elements` elements.
template <class Body>
void parallel_each(int64_t count, int64_t elements, Body body) {
  constexpr int64_t ELEMENTS_WORTH_A_THREAD = 4096;
  const int64_t grain = std::max<int64_t>(1, ELEMENTS_WORTH_A_THREAD / elements);
  at::parallel_for(0, count, grain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

/// Those who share a row: here, one thread. A baseline that is written for a Team also runs on a
/// GPU (gpu.cuh).
struct Team {
  using Sum = double;  // one fp32 running sum loses digits on long rows
  static constexpr int64_t SIZE = 1;

  static int64_t member() { return 0; }
  static float sum(Sum value) { return static_cast<float>(value); }
  static float max(float value) { return value; }
};

/// Runs `body(i)` for i in [0, count).
template <class Body>
KernelResult each_element(const KernelCall& /*call*/, int64_t count, Body body) {
  parallel_each(count, 1, body);
  return ran("scalar_loop");
}

/// The same, where each i is worth a thread.
template <class Body>
KernelResult each_line(const KernelCall& /*call*/, int64_t count, Body body) {
  parallel_each(count, INT64_MAX, body);
  return ran("scalar_loop");
}

/// A Team runs `body(row)` for each row.
template <class Body>
KernelResult each_row(const KernelCall& /*call*/, int64_t rows, int64_t width, Body body) {
  parallel_each(rows, width, body);
  return ran("scalar_passes");
}

}  // namespace flbench::baseline
