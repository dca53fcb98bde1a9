// SPDX-License-Identifier: Apache-2.0
// row_sums: the sum of each row of 32.
// iterations: each element goes through one of four iterations, chosen by its column.
#include "chapters/common/cpp/definition.h"

#include <ATen/TensorOperators.h>
#include <ATen/ops/stack.h>

#include "chapters/ch06_kernel_basics/problems.h"

namespace flbench::chapters::kernel_basics {

Tensors rows_of(const Draw& draw) {
  return {draw.within_one({draw.shape[0], WIDTH})};
}

template <int KIND>
at::Tensor iterated(const at::Tensor& values) {
  const at::Tensor x = values.reshape({-1, KINDS}).select(1, KIND).to(at::kDouble);
  at::Tensor y = x;
  for (int i = 0; i < STEPS; ++i) y = step<KIND>(x, y);
  return y;
}

const Problem ROW_SUMS = {
    .name = "row_sums",
    .gpu_shape = "2097152",
    .why_not_on_cpu = "it needs a GPU: the chapter is on shared memory's banks",
    .inputs = rows_of,
    .reference = [](const Tensors& inputs, c10::Device /*backing*/) -> spec::Reference {
      const at::Tensor x = inputs[0].to(at::kDouble);
      return {x.sum(1), x.abs().sum(1) * spec::summing_error(WIDTH)};
    },
    .output = [](const Tensors& inputs,
                 c10::Device /*backing*/) { return inputs[0].new_empty(inputs[0].size(0)); },
    .work = [](const Tensors& inputs) -> spec::Work {
      return {.bytes = 4.0 * (WIDTH + 1) * static_cast<double>(inputs[0].size(0))};
    },
};

const Problem ITERATIONS = {
    .name = "iterations",
    .gpu_shape = "262144",
    .why_not_on_cpu = "it needs a GPU: a CPU's threads do not run in warps",
    .inputs = rows_of,
    .reference = [](const Tensors& inputs, c10::Device /*backing*/) -> spec::Reference {
      const at::Tensor& x = inputs[0];
      const at::Tensor y =
          at::stack({iterated<0>(x), iterated<1>(x), iterated<2>(x), iterated<3>(x)}, 1).view_as(x);
      // Two roundings a step, which the slowest contraction forgets after 64.
      return {y, y.abs() * (64 * spec::F32_EPSILON)};
    },
};

const bool IS_ADDED = define_chapter({
    .name = "ch06_kernel_basics",
    .summary = "bank conflicts and divergence against neither, on rows of 32",
    .timer = "cold",
    .variants = {"baseline", "optimized"},
    .problems = {ROW_SUMS, ITERATIONS},
});

}  // namespace flbench::chapters::kernel_basics
