// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/inference.h"

namespace flbench::chapters::batching {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  Metrics found = inference_metrics(own);
  found["inference.step_ms"] = own.ms() / own["inference.steps"];
  return found;
}

const bool IS_LISTED = add_chapter({16, "ch16_batching", Language::Python, helper,
                                    inference_figures({
                                        {"inference.step_ms", "lower", "derived"},
                                    })});

}  // namespace flbench::chapters::batching
