// SPDX-License-Identifier: Apache-2.0
// The two forms in which kernels see their operands.
#pragma once

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

/// Operands of one shape, without copies. Dimensions are put in the outputs' memory order and
/// merged where every operand allows, so outputs are contiguous and dense operands have rank 1.
Operands elementwise_operands(Tensors inputs, const Tensors& outputs);

/// Contiguous [outer, width, inner] operands, where `width` is dimension `dim`. An input that is
/// not contiguous is copied, as PyTorch's own row kernels do.
Operands row_operands(const Tensors& inputs, const Tensors& outputs, int64_t dim);

/// An objection() for primitives whose two tensors must match.
const char* unless_alike(const at::Tensor& a, const at::Tensor& b);

}  // namespace flbench::spec
