// SPDX-License-Identifier: Apache-2.0
// One long polynomial, at many points. Each of its multiply-adds needs the one before.
#include "chapters/common/cpp/definition.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/zeros_like.h>

#include "chapters/ch08_occupancy/polynomial.h"

namespace flbench::chapters::occupancy {

at::Tensor horner(const at::Tensor& x, const at::Tensor& coefficients) {
  at::Tensor y = at::zeros_like(x);
  for (const at::Tensor& coefficient : coefficients.unbind()) y = coefficient.addcmul(y, x);
  return y;
}

const bool IS_ADDED = define_chapter({
    .name = "ch08_occupancy",
    .summary = "a dependent, register-heavy loop against independent chains, on points",
    .timer = "cold",
    .variants = {"baseline", "optimized"},
    .problems = {{
        .name = "polynomial",
        .gpu_shape = "16777216",
        .cpu_shape = "131072",
        .inputs = [](const Draw& draw) -> Tensors {
          return {draw.within_one(draw.shape), draw.normal({TERMS})};
        },
        .reference = [](const Tensors& inputs, c10::Device /*backing*/) -> spec::Reference {
          const at::Tensor x = inputs[0].to(at::kDouble), terms = inputs[1].to(at::kDouble);
          return {horner(x, terms), horner(x.abs(), terms.abs()) * spec::summing_error(TERMS)};
        },
        .work = [](const Tensors& inputs) -> spec::Work {
          const auto points = static_cast<double>(inputs[0].numel());
          return {8 * points, 2 * (TERMS - 1) * points};
        },
    }},
});

}  // namespace flbench::chapters::occupancy
