// SPDX-License-Identifier: Apache-2.0
// The gradients of a primitive that has no backward kernel: stock() runs again and is
// differentiated.
#pragma once

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

/// One for each argument, undefined unless its place is `wanted`. `seeds` go with the results.
std::vector<at::Tensor> stock_gradients(const Primitive& primitive, Stack args,
                                        const std::vector<at::Tensor>& seeds,
                                        const std::vector<int64_t>& wanted);

/// A stock() that reads offsets cannot be traced, so for torch.compile the above is an operator
/// too.
void define_stock_gradients(const Primitive& primitive);

}  // namespace flbench::spec
