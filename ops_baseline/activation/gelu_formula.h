// SPDX-License-Identifier: Apache-2.0
// GELU and its derivative as the textbook writes them, on the standard library's functions.
#pragma once

#include <cmath>

#include "flbench/kernel.h"

namespace flbench::baseline {

constexpr float SQRT_HALF = 0.70710678118654752F;
constexpr float SQRT_2_OVER_PI = 0.79788456080286536F;
constexpr float CUBIC = 0.044715F;

FLBENCH_HOST_DEVICE inline float gelu_value(float x, bool use_tanh) {
  if (use_tanh) return 0.5F * x * (1 + tanhf(SQRT_2_OVER_PI * (x + CUBIC * x * x * x)));
  return 0.5F * x * (1 + erff(x * SQRT_HALF));
}

FLBENCH_HOST_DEVICE inline float gelu_slope(float x, bool use_tanh) {
  if (!use_tanh) {
    return 0.5F * (1 + erff(x * SQRT_HALF)) + x * (0.5F * SQRT_2_OVER_PI * expf(-0.5F * x * x));
  }
  const float t = tanhf(SQRT_2_OVER_PI * (x + CUBIC * x * x * x));
  // x * x may overflow, and only an infinite x is to give NaN.
  if (fabsf(t) == 1) return 0.5F * (1 + t) + 0 * x;
  return 0.5F * (1 + t) + 0.5F * x * (1 - t * t) * SQRT_2_OVER_PI * (1 + 3 * CUBIC * x * x);
}

}  // namespace flbench::baseline
