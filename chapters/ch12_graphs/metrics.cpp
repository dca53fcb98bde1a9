// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::graphs {

Metrics helper(const Known& own, const Known& baseline) {
  return {{"graph.overhead_reduction_pct",
           100 * (1 - own["graph.graph_launch_us"] / baseline["graph.baseline_launch_us"])},
          {"graph.node_us", own["time.median_us"] / own["graph.num_nodes"]}};
}

const bool IS_LISTED = add_chapter({12,
                                    "ch12_graphs",
                                    Language::Cpp,
                                    helper,
                                    {
                                        {"graph.num_nodes", "neither", "measured"},
                                        {"graph.baseline_launch_us", "lower", "measured"},
                                        {"graph.graph_launch_us", "lower", "measured"},
                                        {"graph.overhead_reduction_pct", "higher", "derived"},
                                        {"graph.node_us", "lower", "derived"},
                                    }});

}  // namespace flbench::chapters::graphs
