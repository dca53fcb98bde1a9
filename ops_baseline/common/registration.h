// SPDX-License-Identifier: Apache-2.0
// A baseline whose loops are the same on every platform is written once, in its folder's kernels.h,
// and built twice: after cpu.h and after gpu.cuh.
#pragma once

#include "flbench/kernel.h"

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
