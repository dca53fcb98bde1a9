// SPDX-License-Identifier: Apache-2.0
// The GPU's kernels of linear attention. Each may decline a call.
#pragma once

#include "flbench/gpu_kernel.cuh"
#include "ops_spec/linear_attention/kernel_operands.h"

namespace flbench::linear_attention {

/// `Mma` keeps to mma.sync on a card that has wgmma.
enum class Cores { Newest, Mma };

/// The forward of a delta rule with one decay for each head, in one kernel.
KernelResult fused_forward(const KernelCall& call, const Recurrence& p, Cores cores);

/// Either pass of any rule, through packets in memory.
KernelResult chunks_of_bf16(const KernelCall& call, const Recurrence& p, Cores cores);
KernelResult chunks_of_f16(const KernelCall& call, const Recurrence& p, Cores cores);
KernelResult chunks_by_fma(const KernelCall& call, const Recurrence& p);

/// Step by step, for decoding.
KernelResult recurrent(const KernelCall& call, const Recurrence& p);

/// The gradients of the rate, bias and bonus, from [slots, heads, 2, channels] of `shares`.
KernelResult add_shares(const KernelCall& call, const Recurrence& p, const float* shares,
                        int64_t slots, int channels, const char* name);

}  // namespace flbench::linear_attention
