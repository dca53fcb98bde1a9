// SPDX-License-Identifier: Apache-2.0
// The mathematics that the kernels and the reference share.
#pragma once

#include "flbench/kernel.h"

namespace flbench::chapters::kernel_basics {

/// Shared memory has this many banks, and a warp this many lanes.
constexpr int WIDTH = 32;

constexpr int KINDS = 4;
constexpr int STEPS = 128;

/// One step of the iteration for an element of this kind. Each contracts for x from -1 to 1.
template <int KIND, class T>
FLBENCH_HOST_DEVICE T step(const T& x, const T& y) {
  if constexpr (KIND == 0) return (y + x) * 0.984375F;
  if constexpr (KIND == 1) return y * y * 0.125F + x;
  if constexpr (KIND == 2) return x * y * 0.75F + 1.0F;
  if constexpr (KIND == 3) return (y * 0.125F + x) * y * 0.5F + 0.5F;
}

}  // namespace flbench::chapters::kernel_basics
