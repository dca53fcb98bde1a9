// SPDX-License-Identifier: Apache-2.0
// Floats in pinned host memory go to the GPU, through a kernel, and back.
#include "chapters/common/cpp/definition.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>

#include "chapters/ch11_streams/problem.h"

namespace flbench::chapters::streams {

const bool IS_ADDED = define_chapter({
    .name = "ch11_streams",
    .summary = "serial against overlapped copy and compute, on elements",
    .timer = "wall",
    .variants = {"baseline", "optimized"},
    .problems = {{
        .name = "round_trip",
        .gpu_shape = "16777216",
        .why_not_on_cpu = "it needs a GPU: a CPU has no streams, and nothing to copy",
        .inputs = [](const Draw& draw) -> Tensors {
          return {draw.in_host_memory(draw.normal(draw.shape), /*is_pinned=*/true)};
        },
        .reference = [](const Tensors& inputs, c10::Device /*backing*/) -> spec::Reference {
          const double series = (1 - std::pow(double{DECAY}, STEPS)) / (1 - double{DECAY});
          const at::Tensor y = inputs[0].to(at::kDouble) * series;
          // Half a unit for each step that the decay has not yet forgotten.
          return {y, y.abs() * (series / 2 * spec::F32_EPSILON)};
        },
        .output =
            [](const Tensors& inputs, c10::Device /*backing*/) {
              return at::empty_like(inputs[0], inputs[0].options().pinned_memory(true));
            },
    }},
});

}  // namespace flbench::chapters::streams
