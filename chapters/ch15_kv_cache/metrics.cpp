// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/inference.h"

namespace flbench::chapters::kv_cache {

Metrics helper(const Known& own, const Known& baseline) {
  Metrics found = inference_metrics(own);
  found["inference.tokens_saved_pct"] =
      100 * (1 - own["inference.computed_tokens"] / baseline["inference.computed_tokens"]);
  return found;
}

const bool IS_LISTED = add_chapter({15, "ch15_kv_cache", Language::Python, helper,
                                    inference_figures({
                                        {"inference.tokens_saved_pct", "higher", "derived"},
                                        {"inference.cache_bytes", "lower", "measured"},
                                    })});

}  // namespace flbench::chapters::kv_cache
