// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "chapters/common/cpp/definition.h"

namespace flbench::chapters::roofline {

inline constexpr double EPSILON = 1e-6;

/// Counts what a variant's kernels read and write, as if each found nothing in the cache.
class Metered : public Variant {
 public:
  Facts facts(const Tensors& /*inputs*/) final {
    return {{"roofline.kernels", kernels_}, {"roofline.moved_bytes", bytes_}};
  }

 protected:
  void start_count() { kernels_ = bytes_ = 0; }

  /// Of one kernel that made `result` and touched `others`.
  at::Tensor counted(at::Tensor result, std::initializer_list<at::Tensor> others) {
    ++kernels_;
    bytes_ += static_cast<double>(result.nbytes());
    for (const at::Tensor& tensor : others) bytes_ += static_cast<double>(tensor.nbytes());
    return result;
  }

 private:
  double kernels_ = 0;
  double bytes_ = 0;
};

}  // namespace flbench::chapters::roofline
