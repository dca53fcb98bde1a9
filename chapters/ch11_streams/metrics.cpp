// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::streams {

Metrics helper(const Known& own, const Known& baseline) {
  const double sequential = baseline.ms();
  const double overlapped = own["stream.num_streams"] > 1 ? own.ms() : NAN;
  const double slowest = largest({baseline["stream.upload_ms"], baseline["stream.compute_ms"],
                                  baseline["stream.download_ms"]});
  const double hideable = sequential > slowest ? sequential - slowest : NAN;
  return {{"stream.sequential_ms", sequential},
          {"stream.overlapped_ms", overlapped},
          {"stream.actual_speedup", sequential / overlapped},
          {"stream.overlap_efficiency_pct", 100 * (sequential - overlapped) / hideable}};
}

const bool IS_LISTED = add_chapter({11,
                                    "ch11_streams",
                                    Language::Cpp,
                                    helper,
                                    {
                                        {"stream.num_streams", "neither", "declared"},
                                        {"stream.upload_ms", "lower", "measured"},
                                        {"stream.compute_ms", "lower", "measured"},
                                        {"stream.download_ms", "lower", "measured"},
                                        {"stream.sequential_ms", "lower", "measured"},
                                        {"stream.overlapped_ms", "lower", "measured"},
                                        {"stream.actual_speedup", "higher", "derived"},
                                        {"stream.overlap_efficiency_pct", "higher", "derived"},
                                    }});

}  // namespace flbench::chapters::streams
