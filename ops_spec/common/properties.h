// SPDX-License-Identifier: Apache-2.0
// A primitive with several right answers, such as a quantizer or a sampler. Its spec has no
// reference. It states the properties that any right answer has.
#pragma once

#include "ops_spec/common/primitive.h"

namespace flbench::spec {

struct Finding {
  /// Keeps the first failure, and the larger excess.
  void merge(const Finding& other) {
    if (failure.empty()) failure = other.failure;
    excess = std::max(excess, other.excess);
  }

  std::string failure = {};  ///< Empty if the results are right.
  double excess = 0;         ///< The worst error, as a multiple of what is allowed.
};

class PropertyPrimitive : public Primitive {
 public:
  using Primitive::Primitive;

  /// The results have the right sizes and types. The harness gives it whole calls, and to
  /// spot-check a timed call, some rows by row_slicing(). A trial of other values may have other
  /// sizes.
  virtual Finding check(Args args, const Tensors& results) const = 0;

  std::vector<Reference> reference(Args /*args*/) const final { return {}; }

 protected:
  /// How many rows of this width a check takes at once, to bound its memory.
  static int64_t rows_at_once(const at::Tensor& like, int64_t width) {
    return std::max<int64_t>(1, (like.is_cpu() ? 1 << 20 : 1 << 24) / std::max<int64_t>(width, 1));
  }
};

}  // namespace flbench::spec
