// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::occupancy {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  const double resident = own["optimization.blocks_per_sm"] * own["optimization.threads_per_block"];
  return {{"optimization.occupancy_pct", 100 * resident / own["optimization.max_threads_per_sm"]}};
}

const bool IS_LISTED =
    add_chapter({8,
                 "ch08_occupancy",
                 Language::Cpp,
                 helper,
                 {
                     {"optimization.registers_per_thread", "neither", "measured"},
                     {"optimization.shared_mem_bytes", "neither", "measured"},
                     {"optimization.threads_per_block", "neither", "declared"},
                     {"optimization.blocks_per_sm", "neither", "measured"},
                     {"optimization.max_threads_per_sm", "neither", "measured"},
                     {"optimization.occupancy_pct", "neither", "derived"},
                     {"optimization.improvement_pct", "higher", "derived"},
                 }});

}  // namespace flbench::chapters::occupancy
