// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/inference.h"

namespace flbench::chapters {

Metrics inference_metrics(const Known& own) {
  const double slots = own["inference.steps"] * own["inference.batch_size"];
  return {{"inference.tokens_per_second", 1e3 * own["inference.generated_tokens"] / own.ms()},
          {"inference.batch_utilization_pct", 100 * own["inference.filled_slots"] / slots}};
}

std::vector<Figure> inference_figures(std::initializer_list<Figure> more) {
  std::vector<Figure> all = {
      {"inference.generated_tokens", "neither", "measured"},
      {"inference.computed_tokens", "lower", "measured"},
      {"inference.batch_size", "neither", "declared"},
      {"inference.steps", "neither", "measured"},
      {"inference.filled_slots", "neither", "measured"},
      {"inference.batch_utilization_pct", "higher", "derived"},
      {"inference.ttft_ms", "lower", "measured"},
      {"inference.tpot_ms", "lower", "measured"},
      {"inference.max_tpot_ms", "lower", "measured"},
      {"inference.tokens_per_second", "higher", "derived"},
  };
  all.insert(all.end(), more);
  return all;
}

}  // namespace flbench::chapters
