// SPDX-License-Identifier: Apache-2.0
// SiLU and its derivative as the textbook writes them, on the standard library's exponential.
#pragma once

#include <cmath>

#include "flbench/kernel.h"

namespace flbench::baseline {

FLBENCH_HOST_DEVICE inline float silu_value(float x) {
  return x / (1 + expf(-x));
}

FLBENCH_HOST_DEVICE inline float silu_slope(float x) {
  const float sigmoid = 1 / (1 + expf(-x));
  return sigmoid * (1 + x * (1 - sigmoid));
}

}  // namespace flbench::baseline
