// SPDX-License-Identifier: Apache-2.0
// What adamw's kernels see. It needs nothing from PyTorch.
//
//   inputs    grad_scale?, found_inf?, then each parameter's step count; all f32 [1]
//   outputs   for each parameter in turn: itself, its gradient, exp_avg, exp_avg_sq,
//   max_exp_avg_sq? scalars   lr, beta1, beta2, weight_decay, eps, maximize
//
// Outputs are contiguous, of rank 1 and of one type, and are updated in place. A gradient is
// written only if grad_scale is given: it is divided by that. Nothing changes if found_inf is 1.
#pragma once

#include <cmath>

#include "flbench/kernel.h"

namespace flbench::adamw {

enum Role { PARAMETER, GRADIENT, AVERAGE, SQUARE, MAX_SQUARE, ROLES };

inline int parameter_count(const KernelCall& call) {
  return call.output_count / ROLES;
}

/// One parameter's tensors.
template <class T>
struct Slot {
  static Slot of(const KernelCall& call, int index) {
    Slot slot{{}, call.inputs[2 + index].as<float>(), call.outputs[index * ROLES].sizes[0]};
    for (int role = 0; role < ROLES; ++role) {
      slot.data[role] = call.outputs[index * ROLES + role].as<T>();
    }
    return slot;
  }

  T* data[ROLES];
  const float* step;
  int64_t count;
};

/// Differences from 1 are taken in fp64, before fp32 can lose them.
struct Settings {
  explicit Settings(const KernelCall& call)
      : grad_scale(call.inputs[0].as<float>()),
        found_inf(call.inputs[1].as<float>()),
        lr(static_cast<float>(call.scalars[0].real)),
        beta1(static_cast<float>(call.scalars[1].real)),
        beta2(static_cast<float>(call.scalars[2].real)),
        rate1(static_cast<float>(1 - call.scalars[1].real)),
        rate2(static_cast<float>(1 - call.scalars[2].real)),
        log_beta1(static_cast<float>(std::log(call.scalars[1].real))),
        log_beta2(static_cast<float>(std::log(call.scalars[2].real))),
        decay(static_cast<float>(call.scalars[0].real * call.scalars[3].real)),
        eps(static_cast<float>(call.scalars[4].real)),
        sign(call.scalars[5].integer != 0 ? -1 : 1) {}

  FLBENCH_HOST_DEVICE bool is_skipped() const { return found_inf != nullptr && *found_inf == 1; }

  /// lr / (1 - beta1^step)
  FLBENCH_HOST_DEVICE float step_size(float step) const { return lr / -expm1f(step * log_beta1); }

  /// 1 / sqrt(1 - beta2^step)
  FLBENCH_HOST_DEVICE float root_correction(float step) const {
    return 1 / sqrtf(-expm1f(step * log_beta2));
  }

  const float* grad_scale;
  const float* found_inf;
  float lr, beta1, beta2, rate1, rate2, log_beta1, log_beta2, decay, eps, sign;
};

}  // namespace flbench::adamw
