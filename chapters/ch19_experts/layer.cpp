// SPDX-License-Identifier: Apache-2.0
#include "chapters/ch19_experts/layer.h"

#include "metrics/statistics.h"

namespace flbench::chapters::experts {

std::pair<at::Tensor, at::Tensor> Layer::choose() const {
  const auto [best, chosen] = logits.topk(std::min(CHOICES, experts()));
  return {best.softmax(1), chosen};
}

Facts Routed::facts(const Tensors& inputs) {
  const Layer layer(inputs);
  const at::Tensor loads = layer.choose().second.flatten().bincount({}, layer.experts());
  std::vector<double> times(9);
  for (double& us : times) {
    const auto start = std::chrono::steady_clock::now();
    apply(layer, false).view(-1)[0].item();  // waits for the device
    us =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }
  return {{"moe.num_experts", static_cast<double>(layer.experts())},
          {"moe.active_experts", loads.count_nonzero().item<double>()},
          {"moe.routed_tokens", loads.sum().item<double>()},
          {"moe.busiest_expert_tokens", loads.max().item<double>()},
          {"moe.routing_us", metrics::median(times)}};
}

}  // namespace flbench::chapters::experts
