// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::experts {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  const double count = own["moe.num_experts"];
  return {
      {"moe.load_imbalance", own["moe.busiest_expert_tokens"] * count / own["moe.routed_tokens"]},
      {"moe.expert_utilization_pct", 100 * own["moe.active_experts"] / count},
      {"moe.routing_overhead_pct", 100 * own["moe.routing_us"] / own["time.median_us"]}};
}

const bool IS_LISTED = add_chapter({19,
                                    "ch19_experts",
                                    Language::Cpp,
                                    helper,
                                    {
                                        {"moe.num_experts", "neither", "declared"},
                                        {"moe.active_experts", "neither", "measured"},
                                        {"moe.expert_utilization_pct", "neither", "derived"},
                                        {"moe.routed_tokens", "neither", "measured"},
                                        {"moe.busiest_expert_tokens", "neither", "measured"},
                                        {"moe.load_imbalance", "neither", "derived"},
                                        {"moe.routing_us", "lower", "measured"},
                                        {"moe.routing_overhead_pct", "lower", "derived"},
                                    }});

}  // namespace flbench::chapters::experts
