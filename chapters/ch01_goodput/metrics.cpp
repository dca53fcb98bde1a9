// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::goodput {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  return {{"goodput.goodput_pct", 100 * own["goodput.useful_ms"] / own.ms()},
          {"goodput.lost_ms", own.ms() - own["goodput.useful_ms"]},
          {"goodput.samples_per_second", 1e3 * own["goodput.samples"] / own.ms()}};
}

const bool IS_LISTED = add_chapter({1,
                                    "ch01_goodput",
                                    Language::Python,
                                    helper,
                                    {
                                        {"goodput.samples", "neither", "declared"},
                                        {"goodput.useful_ms", "neither", "measured"},
                                        {"goodput.lost_ms", "lower", "derived"},
                                        {"goodput.goodput_pct", "higher", "derived"},
                                        {"goodput.samples_per_second", "higher", "derived"},
                                    }});

}  // namespace flbench::chapters::goodput
