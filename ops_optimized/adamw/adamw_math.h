// SPDX-License-Identifier: Apache-2.0
// One AdamW step on a value of each role, for the CPU and GPU kernels.
#pragma once

#include "ops_optimized/common/polynomial.h"
#include "ops_spec/adamw/kernel_operands.h"

namespace flbench::adamw {

/// What is the same for all of one parameter's elements is worked out once.
template <class Math, bool AMSGRAD>
struct Step {
  using V = typename Math::Value;
  /// The roles that it reads.
  static constexpr int USED = AMSGRAD ? ROLES : MAX_SQUARE;

  FLBENCH_INLINE Step(const Settings& settings, float step)
      : settings(settings),
        step_size(settings.step_size(step)),
        root_correction(settings.root_correction(step)),
        is_scaled(settings.grad_scale != nullptr),
        scale(is_scaled ? *settings.grad_scale : 1) {}

  FLBENCH_INLINE bool writes(int role) const { return role != GRADIENT || is_scaled; }

  FLBENCH_INLINE void operator()(V* x) const {
    if (is_scaled) x[GRADIENT] = Math::divide(x[GRADIENT], scale);
    const V g = x[GRADIENT];
    x[AVERAGE] = Math::fma(g, settings.sign * settings.rate1, x[AVERAGE] * settings.beta1);
    x[SQUARE] = Math::fma(g * settings.rate2, g, x[SQUARE] * settings.beta2);
    if constexpr (AMSGRAD) x[MAX_SQUARE] = Math::max(x[MAX_SQUARE], x[SQUARE]);
    const V root = Math::sqrt(x[AMSGRAD ? MAX_SQUARE : SQUARE]);
    const V direction = Math::divide(x[AVERAGE], Math::fma(root, root_correction, settings.eps));
    x[PARAMETER] = x[PARAMETER] - Math::fma(direction, step_size, x[PARAMETER] * settings.decay);
  }

  Settings settings;
  float step_size, root_correction;
  bool is_scaled;
  float scale;
};

}  // namespace flbench::adamw
