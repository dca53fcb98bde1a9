// SPDX-License-Identifier: Apache-2.0
// The operator add_rms_norm, from ops_optimized/. It holds a row while it works on it, so memory
// sees only the inputs and the results.
#include "chapters/ch09_roofline/problem.h"

namespace flbench::chapters::roofline {

class Fused final : public Metered {
  at::Tensor run(const Tensors& inputs) override {
    const at::Tensor &x = inputs[0], &residual = inputs[1], &weight = inputs[2];
    start_count();
    const std::vector<int64_t> row = {x.size(1)};
    const Tensors results = run_optimized("add_rms_norm", {x, residual, row, weight, EPSILON});
    return counted(results[0], {x, residual, weight, results[1]});
  }

  std::string kernel() const override { return "add_rms_norm"; }
};

const bool HAS_OPTIMIZED = add_variant<Fused>("add_and_norm", "optimized");

}  // namespace flbench::chapters::roofline
