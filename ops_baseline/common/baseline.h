// SPDX-License-Identifier: Apache-2.0
// What a baseline needs. Its loops are the same on every platform, so it is one file, which is
// built for the CPU and again for the GPU.
#pragma once

#ifdef FLBENCH_FOR_GPU
#include "ops_baseline/common/gpu.cuh"
#else
#include "ops_baseline/common/cpu.h"
#endif

#include "ops_baseline/common/access.h"

/// Registers Kernel<T>::run, where T is the element type of the operand `typed_by`.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are a template and a member
#define FLBENCH_BASELINE(op, Kernel, typed_by)                        \
  KernelResult FLBENCH_JOIN(run_, __LINE__)(const KernelCall& call) { \
    return dispatch_float(call.typed_by.dtype, [&](auto tag) {        \
      return Kernel<typename decltype(tag)::Type>::run(call);         \
    });                                                               \
  }                                                                   \
  FLBENCH_KERNEL(op, FLBENCH_BASELINE_PLATFORM, "baseline", FLBENCH_JOIN(run_, __LINE__))

/// Registers Kernel<T, float>::run, for 16-bit rows whose weight and bias are f32.
#define FLBENCH_F32_PARAMETERS_BASELINE(op, Kernel)       \
  template <class T>                                      \
  using FLBENCH_JOIN(Mixed, __LINE__) = Kernel<T, float>; \
  FLBENCH_BASELINE(op ":f32_parameters", FLBENCH_JOIN(Mixed, __LINE__), inputs[0])
// NOLINTEND(bugprone-macro-parentheses)
