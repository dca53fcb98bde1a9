// SPDX-License-Identifier: Apache-2.0
// Tensors as bit patterns, in which a NaN equals itself.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/stack.h>

#include <vector>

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

/// Compares many pairs of tensors, and waits for a GPU only once. On a card that processes share,
/// each wait can cost a time slice.
class BitComparison {
 public:
  void add(const at::Tensor& a, const at::Tensor& b) {
    if (a.is_cpu() || a.sizes() != b.sizes()) {
      are_same_ = are_same_ && same_bits(a, b);
    } else if (a.numel() > 0) {
      const at::Tensor same = bits_of(a).eq(bits_of(b)).all();
      on_gpu_.push_back(on_gpu_.empty() ? same : same.to(on_gpu_.front().device()));
    }
  }

  bool are_all_same() const {
    return are_same_ && (on_gpu_.empty() || at::stack(on_gpu_).cpu().all().item<bool>());
  }

 private:
  bool are_same_ = true;
  std::vector<at::Tensor> on_gpu_;
};

}  // namespace flbench::harness
