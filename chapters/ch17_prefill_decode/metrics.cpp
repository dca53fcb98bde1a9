// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/inference.h"

namespace flbench::chapters::prefill_decode {

Metrics helper(const Known& own, const Known& baseline) {
  Metrics found = inference_metrics(own);
  found["inference.stall_reduction_pct"] =
      100 * (1 - own["inference.max_tpot_ms"] / baseline["inference.max_tpot_ms"]);
  found["inference.ttft_ratio"] = own["inference.ttft_ms"] / baseline["inference.ttft_ms"];
  return found;
}

const bool IS_LISTED = add_chapter({17, "ch17_prefill_decode", Language::Python, helper,
                                    inference_figures({
                                        {"inference.stall_reduction_pct", "higher", "derived"},
                                        {"inference.ttft_ratio", "lower", "derived"},
                                    }),
                                    "inference.max_tpot_ms"});

}  // namespace flbench::chapters::prefill_decode
