// SPDX-License-Identifier: Apache-2.0
// A transformer's residual add and the norm that follows it: rms_norm(x + residual) * weight.
#include <ATen/TensorOperators.h>

#include "chapters/ch09_roofline/problem.h"

namespace flbench::chapters::roofline {

const bool IS_ADDED = define_chapter({
    .name = "ch09_roofline",
    .summary = "a chain of kernels against one fused, on rows x width",
    .timer = "cold",
    .variants = {"baseline", "optimized"},
    .problems = {{
        .name = "add_and_norm",
        .gpu_shape = "8192x4096",
        .cpu_shape = "4096x1024",
        .inputs = [](const Draw& draw) -> Tensors {
          return {draw.normal(draw.shape), draw.normal(draw.shape), draw.normal({draw.shape[1]})};
        },
        .reference = [](const Tensors& inputs, c10::Device /*backing*/) -> spec::Reference {
          const at::Tensor sum = inputs[0].to(at::kDouble) + inputs[1];
          const at::Tensor y = sum * (sum.square().mean(1, true) + EPSILON).rsqrt() * inputs[2];
          return {y, y.abs() * spec::summing_error(sum.size(1))};
        },
        // Both variants also write the sum, which the next layer needs.
        .work = [](const Tensors& inputs) -> spec::Work {
          return {static_cast<double>(4 * inputs[0].nbytes() + inputs[2].nbytes()),
                  5 * static_cast<double>(inputs[0].numel())};
        },
    }},
});

}  // namespace flbench::chapters::roofline
