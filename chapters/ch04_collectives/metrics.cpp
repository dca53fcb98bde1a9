// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::collectives {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  const double ranks = own["distributed.world_size"];
  // One rank sends nothing.
  const double gbps = ranks > 1 ? own["distributed.bytes_transferred"] / own.ms() / 1e6 : NAN;
  return {{"distributed.algo_bandwidth_gbps", gbps},
          {"distributed.bus_bandwidth_gbps", gbps * 2 * (ranks - 1) / ranks},
          {"distributed.collective_us", own["time.median_us"] / own["distributed.collectives"]}};
}

const bool IS_LISTED =
    add_chapter({4,
                 "ch04_collectives",
                 Language::Python,
                 helper,
                 {
                     {"distributed.world_size", "neither", "declared"},
                     {"distributed.bytes_transferred", "neither", "declared", "bytes"},
                     {"distributed.collectives", "lower", "measured"},
                     {"distributed.collective_us", "neither", "derived"},
                     {"distributed.algo_bandwidth_gbps", "higher", "derived"},
                     {"distributed.bus_bandwidth_gbps", "higher", "derived"},
                 }});

}  // namespace flbench::chapters::collectives
