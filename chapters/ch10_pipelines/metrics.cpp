// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::pipelines {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  const double load = own["pipeline.load_ms"], compute = own["pipeline.compute_ms"];
  const double slowest = largest({load, compute});
  return {{"pipeline.max_stage_ms", slowest},
          {"pipeline.load_imbalance", slowest / ((load + compute) / 2)},
          {"pipeline.bubble_fraction", 1 - slowest / own.ms()},
          {"pipeline.efficiency_pct", 100 * slowest / own.ms()}};
}

const bool IS_LISTED = add_chapter({10,
                                    "ch10_pipelines",
                                    Language::Cpp,
                                    helper,
                                    {
                                        {"pipeline.num_stages", "neither", "declared"},
                                        {"pipeline.load_ms", "lower", "measured"},
                                        {"pipeline.compute_ms", "lower", "measured"},
                                        {"pipeline.max_stage_ms", "lower", "derived"},
                                        {"pipeline.load_imbalance", "neither", "derived"},
                                        {"pipeline.bubble_fraction", "lower", "derived"},
                                        {"pipeline.efficiency_pct", "higher", "derived"},
                                    }});

}  // namespace flbench::chapters::pipelines
