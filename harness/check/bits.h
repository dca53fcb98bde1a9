// SPDX-License-Identifier: Apache-2.0
// Tensors as bit patterns, in which a NaN equals itself.
#pragma once

#include <ATen/core/Tensor.h>

namespace flbench::harness {

/// A view as integers of the same width.
inline at::Tensor bits_of(const at::Tensor& tensor) {
  const int64_t width = tensor.element_size();
  return tensor.view(width == 1   ? at::kChar
                     : width == 2 ? at::kShort
                     : width == 4 ? at::kInt
                                  : at::kLong);
}

inline bool same_bits(const at::Tensor& a, const at::Tensor& b) {
  return bits_of(a).equal(bits_of(b));
}

}  // namespace flbench::harness
