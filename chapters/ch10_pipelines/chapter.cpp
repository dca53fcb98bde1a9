// SPDX-License-Identifier: Apache-2.0
// A linear layer in bf16: [m, k] by the transpose of [n, k].
#include "chapters/common/cpp/definition.h"

#include <ATen/TensorOperators.h>

namespace flbench::chapters::pipelines {

const bool IS_ADDED = define_chapter({
    .name = "ch10_pipelines",
    .summary = "load-then-compute against a multi-stage TMA pipeline, on m x n x k",
    .timer = "hot",
    .variants = {"baseline", "optimized"},
    .problems = {{
        .name = "product",
        .gpu_shape = "4096x4096x4096",
        .why_not_on_cpu = "it needs a Hopper GPU: a CPU has no copy engine that a kernel can drive",
        .inputs = [](const Draw& draw) -> Tensors {
          return {draw.normal({draw.shape[0], draw.shape[2]}).to(at::kBFloat16),
                  draw.normal({draw.shape[1], draw.shape[2]}).to(at::kBFloat16)};
        },
        .reference = [](const Tensors& inputs, c10::Device /*backing*/) -> spec::Reference {
          const at::Tensor a = inputs[0].to(at::kDouble), b = inputs[1].to(at::kDouble).t();
          return {a.mm(b), a.abs().mm(b.abs()) * spec::summing_error(a.size(1))};
        },
        .output =
            [](const Tensors& inputs, c10::Device /*backing*/) {
              return inputs[0].new_empty({inputs[0].size(0), inputs[1].size(0)});
            },
        .work = [](const Tensors& inputs) -> spec::Work {
          const auto m = static_cast<double>(inputs[0].size(0));
          const auto n = static_cast<double>(inputs[1].size(0));
          const auto k = static_cast<double>(inputs[0].size(1));
          return {2 * (m * k + n * k + m * n), 2 * m * n * k, at::kBFloat16};
        },
    }},
});

}  // namespace flbench::chapters::pipelines
