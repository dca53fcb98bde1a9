// SPDX-License-Identifier: Apache-2.0
// The backward of grouped_mm. The tokens' gradient is another grouped GEMM. The weights' is a GEMM
// for each expert whose K is that expert's tokens.
#pragma once

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

const Primitive& grouped_mm_backward();

/// Reads grouped_mm's offsets, and throws unless they rise from 0 to at most `rows`.
std::vector<int64_t> checked_ends(const at::Tensor& ends, int64_t rows);

/// A tensor's rows, cut at those offsets. The last part has the rows of no expert.
std::vector<at::Tensor> split_at_ends(const at::Tensor& tensor, const at::Tensor& ends);

}  // namespace flbench::spec
