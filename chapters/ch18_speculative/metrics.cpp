// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/inference.h"

namespace flbench::chapters::speculative {

/// With random weights there is no count of accepted tokens, and so no rate.
Metrics helper(const Known& own, const Known& /*baseline*/) {
  const double accepted = own["speculative.accepted_tokens"];
  Metrics found = inference_metrics(own);
  found.insert({
      {"speculative.acceptance_rate_pct", 100 * accepted / own["speculative.draft_tokens"]},
      {"speculative.avg_accepted_per_round", accepted / own["speculative.rounds"]},
      {"speculative.draft_verify_ratio",
       own["speculative.draft_ms"] / own["speculative.verify_ms"]},
  });
  return found;
}

const bool IS_LISTED = add_chapter({18, "ch18_speculative", Language::Python, helper,
                                    inference_figures({
                                        {"speculative.rounds", "lower", "measured"},
                                        {"speculative.draft_tokens", "neither", "measured"},
                                        {"speculative.accepted_tokens", "higher", "measured"},
                                        {"speculative.acceptance_rate_pct", "higher", "derived"},
                                        {"speculative.avg_accepted_per_round", "higher", "derived"},
                                        {"speculative.draft_ms", "lower", "measured"},
                                        {"speculative.verify_ms", "lower", "measured"},
                                        {"speculative.draft_verify_ratio", "lower", "derived"},
                                    })});

}  // namespace flbench::chapters::speculative
