// SPDX-License-Identifier: Apache-2.0
// A matrix is copied, or transposed. Either way each byte is read once and written once.
#include "chapters/common/cpp/definition.h"

namespace flbench::chapters::memory_access {

template <bool TRANSPOSES>
Problem moving(const char* name) {
  return {
      .name = name,
      .gpu_shape = "8192x8192",
      .cpu_shape = "3000x3000",
      .inputs = [](const Draw& draw) -> Tensors { return {draw.normal(draw.shape)}; },
      .reference = [](const Tensors& inputs, c10::Device /*backing*/) -> spec::Reference {
        return {(TRANSPOSES ? inputs[0].t() : inputs[0]).clone(at::MemoryFormat::Contiguous)};
      },
      .output =
          [](const Tensors& inputs, c10::Device /*backing*/) {
            return inputs[0].new_empty((TRANSPOSES ? inputs[0].t() : inputs[0]).sizes());
          },
      .work = [](const Tensors& inputs) -> spec::Work {
        return {.bytes = 2 * static_cast<double>(inputs[0].nbytes())};
      },
  };
}

const bool IS_ADDED = define_chapter({
    .name = "ch07_memory_access",
    .summary =
        "a strided copy and a naive transpose against coalesced and tiled, on rows x columns",
    .timer = "cold",
    .variants = {"baseline", "optimized"},
    .problems = {moving<false>("copy"), moving<true>("transpose")},
});

}  // namespace flbench::chapters::memory_access
