// SPDX-License-Identifier: Apache-2.0
// The vendor's GEMM in fp32, which on a GPU cannot use the tensor cores.
#include "chapters/ch13_precision/problem.h"

namespace flbench::chapters::precision {

class Fp32 final : public Variant {
  at::Tensor run(const Tensors& inputs) override { return inputs[0].mm(inputs[1].t()); }
  std::string kernel() const override { return "aten::mm"; }
};

const bool HAS_BASELINE = add_variant<Fp32>("linear", "baseline");

}  // namespace flbench::chapters::precision
