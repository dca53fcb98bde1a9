// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::roofline {

/// The harness's roofline uses the bytes that the problem needs. These use the bytes really moved.
Metrics helper(const Known& own, const Known& /*baseline*/) {
  const double moved = own["roofline.moved_bytes"];
  return {{"roofline.traffic_ratio", moved / own["work.bytes"]},
          {"roofline.moved_gbps", moved / own.ms() / 1e6},
          {"roofline.moved_intensity", own["work.flops"] / moved}};
}

const bool IS_LISTED =
    add_chapter({9,
                 "ch09_roofline",
                 Language::Cpp,
                 helper,
                 {
                     {"roofline.kernels", "lower", "measured"},
                     {"roofline.moved_bytes", "lower", "derived"},
                     {"roofline.traffic_ratio", "lower", "derived"},
                     {"roofline.moved_gbps", "neither", "derived"},
                     {"roofline.achieved_gbps", "higher", "derived"},
                     {"roofline.peak_gbps", "neither", "measured"},
                     {"roofline.efficiency_pct", "higher", "derived"},
                     {"roofline.moved_intensity", "higher", "derived", "FLOP/byte"},
                     {"roofline.arithmetic_intensity", "neither", "declared"},
                     {"roofline.ridge_point", "neither", "derived"},
                     {"roofline.is_compute_bound", "neither", "derived"},
                 }});

}  // namespace flbench::chapters::roofline
