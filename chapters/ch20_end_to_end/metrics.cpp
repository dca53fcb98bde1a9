// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::end_to_end {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  return {{"training.tokens_per_second", 1e3 * own["training.tokens"] / own.ms()}};
}

const bool IS_LISTED = add_chapter({20,
                                    "ch20_end_to_end",
                                    Language::Python,
                                    helper,
                                    {
                                        {"training.tokens", "neither", "declared"},
                                        {"training.swapped_modules", "neither", "measured"},
                                        {"training.tokens_per_second", "higher", "derived"},
                                    }});

}  // namespace flbench::chapters::end_to_end
