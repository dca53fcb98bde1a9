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
// NOLINTEND(bugprone-macro-parentheses)
