// SPDX-License-Identifier: Apache-2.0
// `cu_seqlens`: the offsets of sequences that lie end to end in a batch of one.
#pragma once

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

/// Checks what needs no values. Undefined offsets pass.
void check_cu_seqlens(std::string_view op, const at::Tensor& offsets, const at::Tensor& rows);

/// Waits for the values, and checks them.
std::vector<int64_t> read_cu_seqlens(const at::Tensor& offsets, int64_t tokens);

}  // namespace flbench::spec
