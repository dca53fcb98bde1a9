// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::transfers {

/// One PCIe lane in one direction, net of line encoding but not of packet headers.
double lane_gbps(double generation) {
  if (generation == 1 || generation == 2) return 2.5 * generation * 8 / 10 / 8;
  if (generation >= 3 && generation <= 5) return std::exp2(generation) * 128 / 130 / 8;
  return generation == 6 ? 64.0 * 242 / 256 / 8 : NAN;
}

Metrics helper(const Known& own, const Known& /*baseline*/) {
  const double achieved = own["transfer.bytes"] / own.ms() / 1e6;
  const double peak = lane_gbps(own["transfer.pcie_generation"]) * own["transfer.pcie_lanes"];
  return {{"transfer.achieved_gbps", achieved},
          {"transfer.theoretical_peak_gbps", peak > 0 ? peak : NAN},
          {"transfer.efficiency_pct", 100 * achieved / peak}};
}

const bool IS_LISTED = add_chapter({2,
                                    "ch02_transfers",
                                    Language::Cpp,
                                    helper,
                                    {
                                        {"transfer.bytes", "neither", "declared", "bytes"},
                                        {"transfer.pcie_generation", "neither", "measured"},
                                        {"transfer.pcie_lanes", "neither", "measured"},
                                        {"transfer.theoretical_peak_gbps", "neither", "derived"},
                                        {"transfer.achieved_gbps", "higher", "derived"},
                                        {"transfer.efficiency_pct", "higher", "derived"},
                                    }});

}  // namespace flbench::chapters::transfers
