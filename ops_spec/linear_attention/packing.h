// SPDX-License-Identifier: Apache-2.0
// Packed sequences, as kernels and cases take them.
#pragma once

#include "ops_spec/common/cu_seqlens.h"
#include "ops_spec/common/operator.h"

namespace flbench::spec::of_linear_attention {

/// The offsets as kernels take them. On a CPU it checks them, and clears each of `results` after
/// the last; on a GPU packing_check.cuh does.
Operand packing_operand(const at::Tensor& offsets, int64_t tokens, const Tensors& results);

/// A case's `sequences`: so many of uneven lengths, with an empty one if there are three, and the
/// last token left over if there are four. None for 0.
c10::IValue uneven_offsets(int64_t sequences, const at::Tensor& rows);

/// The harness shuffles every input.
void restore_order(c10::IValue& offsets);

}  // namespace flbench::spec::of_linear_attention
