// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::precision {

Metrics helper(const Known& own, const Known& baseline) {
  const bool is_reduced = !std::isnan(own["precision.mantissa_bits"]);
  const double reduced = is_reduced ? own.ms() : NAN;
  const double error = own["accuracy.rel_rms_error"];
  return {
      {"precision.fp32_ms", baseline.ms()},
      {"precision.reduced_ms", reduced},
      {"precision.speedup", baseline.ms() / reduced},
      {"precision.accuracy_delta", is_reduced ? error - baseline["accuracy.rel_rms_error"] : NAN},
      {"precision.right_bits", -std::log2(error)}};
}

const bool IS_LISTED = add_chapter({13,
                                    "ch13_precision",
                                    Language::Cpp,
                                    helper,
                                    {
                                        {"precision.mantissa_bits", "neither", "declared"},
                                        {"precision.fp32_ms", "lower", "measured"},
                                        {"precision.reduced_ms", "lower", "measured"},
                                        {"precision.speedup", "higher", "derived"},
                                        {"precision.accuracy_delta", "lower", "derived"},
                                        {"precision.right_bits", "higher", "derived"},
                                    }});

}  // namespace flbench::chapters::precision
