// SPDX-License-Identifier: Apache-2.0
// A linear layer whose activations [m, k] and weight [n, k] are given in fp32.
#include <ATen/TensorOperators.h>

#include "chapters/ch13_precision/problem.h"

namespace flbench::chapters::precision {

/// Every partial sum is rounded, and the later ones are as large as the result.
double fp32_tolerance_factor(int64_t terms) {
  return 4 * spec::summing_error(terms);
}

const bool IS_ADDED = define_chapter({
    .name = "ch13_precision",
    .summary = "fp32 against TF32, bf16 (optimized) and fp8, on m x n x k",
    .timer = "cold",
    .variants = {"baseline", "tf32", "optimized", "fp8"},
    .problems = {{
        .name = "linear",
        .gpu_shape = "4096x4096x4096",
        .cpu_shape = "512x1024x1024",
        .inputs = [](const Draw& draw) -> Tensors {
          return {draw.normal({draw.shape[0], draw.shape[2]}),
                  draw.normal({draw.shape[1], draw.shape[2]})};
        },
        .reference = [](const Tensors& inputs, c10::Device /*backing*/) -> spec::Reference {
          const at::Tensor x = inputs[0].to(at::kDouble), w = inputs[1].to(at::kDouble).t();
          return {x.mm(w), x.square().mm(w.square()).sqrt() * fp32_tolerance_factor(x.size(1))};
        },
        .work = [](const Tensors& inputs) -> spec::Work {
          return {.flops = 2 * static_cast<double>(inputs[0].numel()) *
                           static_cast<double>(inputs[1].size(0))};
        },
    }},
});

}  // namespace flbench::chapters::precision
