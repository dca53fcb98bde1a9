// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::compilers {

Metrics helper(const Known& own, const Known& baseline) {
  const double gbps = own["work.bytes"] / own.ms() / 1e6;
  const double saved_ms = baseline.ms() - own.ms();
  return {{"triton.achieved_gbps", gbps},
          {"triton.bandwidth_efficiency_pct", 100 * gbps / own["roofline.peak_gbps"]},
          {"triton.break_even_calls",
           saved_ms > 0 ? std::ceil(own["triton.compile_ms"] / saved_ms) : NAN}};
}

const bool IS_LISTED = add_chapter({14,
                                    "ch14_compilers",
                                    Language::Python,
                                    helper,
                                    {
                                        {"triton.num_elements", "neither", "declared"},
                                        {"triton.block_size", "neither", "declared"},
                                        {"triton.num_warps", "neither", "declared"},
                                        {"triton.achieved_gbps", "higher", "derived"},
                                        {"triton.bandwidth_efficiency_pct", "higher", "derived"},
                                        {"triton.compile_ms", "lower", "measured"},
                                        {"triton.break_even_calls", "lower", "derived"},
                                    }});

}  // namespace flbench::chapters::compilers
