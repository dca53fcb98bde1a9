// SPDX-License-Identifier: Apache-2.0
// The GPU's kernels for attention. Each declines what it cannot take.
#pragma once

#include "flbench/gpu_kernel.cuh"
#include "ops_optimized/attention/tile_slots.h"
#include "ops_spec/attention/paged_operands.h"

namespace flbench::attention {

constexpr float LOG2_E = 1.4426950408889634F;
constexpr float LN_2 = 0.6931471805599453F;

// TMA and wgmma, for aligned 16-bit operands with no mask and no dropout.
KernelResult wgmma_forward(const KernelCall& call, const Attention& p);
KernelResult wgmma_backward(const KernelCall& call, const Attention& p);

// mma.sync, for any 16-bit operands, from Ampere on.
KernelResult mma_forward(const KernelCall& call, const Attention& p);
KernelResult mma_backward(const KernelCall& call, const Attention& p);
KernelResult mma_decode(const KernelCall& call, const Paged& p);

// SIMT fp32 arithmetic, for every type and card.
KernelResult fma_forward(const KernelCall& call, const Attention& p);
KernelResult fma_backward(const KernelCall& call, const Attention& p);
KernelResult fma_decode(const KernelCall& call, const Paged& p);

}  // namespace flbench::attention
