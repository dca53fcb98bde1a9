// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/inference.h"

namespace flbench::chapters::speculative {

/// Speculation breaks even when its accepted tokens, at the baseline's time for each, make up for
/// what its rounds cost beyond plain passes.
Metrics helper(const Known& own, const Known& baseline) {
  const double accepted = own["speculative.accepted_tokens"];
  const double in_plain_passes =
      (own["speculative.draft_ms"] + own["speculative.verify_ms"]) / baseline["inference.tpot_ms"];
  Metrics found = inference_metrics(own);
  found.insert({
      {"speculative.acceptance_rate_pct", 100 * accepted / own["speculative.draft_tokens"]},
      {"speculative.break_even_acceptance_pct",
       100 * (in_plain_passes - own["speculative.rounds"]) / own["speculative.draft_tokens"]},
      {"speculative.avg_accepted_per_round", accepted / own["speculative.rounds"]},
      {"speculative.draft_verify_ratio",
       own["speculative.draft_ms"] / own["speculative.verify_ms"]},
  });
  return found;
}

const bool IS_LISTED =
    add_chapter({18, "ch18_speculative", Language::Python, helper,
                 inference_figures({
                     {"speculative.rounds", "lower", "measured"},
                     {"speculative.draft_tokens", "neither", "measured"},
                     {"speculative.accepted_tokens", "higher", "measured"},
                     {"speculative.acceptance_rate_pct", "higher", "derived"},
                     {"speculative.break_even_acceptance_pct", "lower", "derived"},
                     {"speculative.avg_accepted_per_round", "higher", "derived"},
                     {"speculative.draft_ms", "lower", "measured"},
                     {"speculative.verify_ms", "lower", "measured"},
                     {"speculative.draft_verify_ratio", "lower", "derived"},
                 })});

}  // namespace flbench::chapters::speculative
