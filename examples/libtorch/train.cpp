// SPDX-License-Identifier: Apache-2.0
// Fits a small network on the flagos device from C++, and says which of flbench's kernels ran.
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/randn.h>
#include <c10/core/GradMode.h>

#include <iostream>

#include "flbench/flagos.h"

namespace flagos = flbench::flagos;

int main() {
  const c10::Device device = flagos::register_device();
  const at::Tensor inputs = at::randn({256, 16}, device);
  const at::Tensor labels = inputs.slice(1, 0, 4).argmax(1);
  const at::Tensor hidden = at::randn({16, 64}, device).div(4).requires_grad_();
  const at::Tensor head = at::randn({64, 4}, device).div(8).requires_grad_();
  const auto loss = [&] {
    return at::cross_entropy_loss(at::gelu(inputs.mm(hidden)).mm(head), labels);
  };

  std::cout << "loss before: " << loss().item<float>() << '\n';
  for (int step = 0; step < 100; ++step) {
    loss().backward();
    const c10::NoGradGuard updating;
    for (const at::Tensor& weight : {hidden, head}) {
      weight.sub_(weight.grad(), 0.5);
      weight.mutable_grad().reset();
    }
  }
  {
    const flagos::Route plain("baseline");
    std::cout << "loss after: " << flagos::as_host(loss()).item<float>() << '\n';
  }
  for (const flagos::KernelCount& row : flagos::kernel_counts()) {
    if (row.variant != "stock")
      std::cout << row.op << ' ' << row.variant << ' ' << row.calls << '\n';
  }
}
