// SPDX-License-Identifier: Apache-2.0
// What every CPU baseline needs: PyTorch's thread pool and its 16-bit types.
#pragma once

#include <ATen/Parallel.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <algorithm>

#include "flbench/kernel.h"

namespace flbench::baseline {

template <class Body>
KernelResult dispatch_float(const KernelCall& call, Body body) {
  return flbench::dispatch_float<c10::Half, c10::BFloat16>(call, body);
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

}  // namespace flbench::baseline
