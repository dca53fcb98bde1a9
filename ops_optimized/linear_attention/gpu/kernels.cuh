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

/// Either pass of that rule on Hopper, in chunks of 64.
KernelResult chunks_of_scalar_decay(const KernelCall& call, const Recurrence& p);

/// The forward or backward of any rule, with each chunk's WY representation in global memory.
KernelResult chunks_of_bf16(const KernelCall& call, const Recurrence& p, Cores cores);
KernelResult chunks_of_f16(const KernelCall& call, const Recurrence& p, Cores cores);
KernelResult chunks_by_fma(const KernelCall& call, const Recurrence& p);

/// The recurrent form, for decoding.
KernelResult recurrent(const KernelCall& call, const Recurrence& p);

/// [slots, heads, 2, channels] of partial sums. Those of a slot that has no chunk are zero.
float* allocate_partials(const KernelCall& call, const Recurrence& p, int64_t slots, int channels);

/// Reduces them to the gradients of the rate, bias and bonus.
KernelResult reduce_partials(const KernelCall& call, const Recurrence& p, const float* partials,
                             int64_t slots, int channels, const char* name);

}  // namespace flbench::linear_attention
