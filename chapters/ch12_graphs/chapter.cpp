// SPDX-License-Identifier: Apache-2.0
// Heat spreads around a ring, in many steps. Each is a kernel that ends sooner than it launches.
#include "chapters/common/cpp/definition.h"

#include <ATen/TensorOperators.h>

#include "chapters/ch12_graphs/problem.h"

namespace flbench::chapters::graphs {

at::Tensor diffused(at::Tensor y) {
  for (int step = 0; step < STEPS; ++step) y = (y.roll(1) + y.roll(-1)) / 4 + y / 2;
  return y;
}

const bool IS_ADDED = define_chapter({
    .name = "ch12_graphs",
    .summary = "many launches against one CUDA graph, on cells",
    .timer = "wall",
    .variants = {"baseline", "optimized"},
    .problems = {{
        .name = "diffusion",
        .gpu_shape = "16384",
        .why_not_on_cpu = "it needs a GPU: a CPU calls a function, and launches nothing",
        .inputs = [](const Draw& draw) -> Tensors { return {draw.normal(draw.shape)}; },
        .reference = [](const Tensors& inputs, c10::Device /*backing*/) -> spec::Reference {
          const at::Tensor x = inputs[0].to(at::kDouble);
          return {diffused(x), diffused(x.abs()) * spec::summing_error(STEPS)};
        },
    }},
});

}  // namespace flbench::chapters::graphs
