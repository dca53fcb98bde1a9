// SPDX-License-Identifier: Apache-2.0
// Floats in the host's ordinary memory are wanted on the GPU.
#include "chapters/common/cpp/definition.h"

#include <ATen/ops/empty_like.h>

namespace flbench::chapters::transfers {

const bool IS_ADDED = define_chapter({
    .name = "ch02_transfers",
    .summary = "a pageable copy to the GPU against pinned, chunked ones, on elements",
    .timer = "wall",
    .variants = {"baseline", "optimized", "pinned"},
    .problems = {{
        .name = "upload",
        .gpu_shape = "33554432",
        .why_not_on_cpu = "it needs a GPU: a CPU has no link to copy across",
        .inputs = [](const Draw& draw) -> Tensors {
          return {draw.in_host_memory(draw.normal(draw.shape), /*is_pinned=*/false)};
        },
        .reference = [](const Tensors& inputs, c10::Device backing) -> spec::Reference {
          return {inputs[0].to(backing)};
        },
        .output =
            [](const Tensors& inputs, c10::Device backing) {
              return at::empty_like(inputs[0], inputs[0].options().device(backing));
            },
    }},
});

}  // namespace flbench::chapters::transfers
