// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::input_pipeline {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  return {{"storage.achieved_gbps", own["storage.read_bytes"] / own.ms() / 1e6}};
}

const bool IS_LISTED = add_chapter({5,
                                    "ch05_input_pipeline",
                                    Language::Python,
                                    helper,
                                    {
                                        {"storage.files", "lower", "declared"},
                                        {"storage.read_bytes", "neither", "declared"},
                                        {"storage.achieved_gbps", "higher", "derived"},
                                        {"storage.wait_ms", "lower", "measured"},
                                        {"storage.wait_pct", "lower", "measured"},
                                    }});

}  // namespace flbench::chapters::input_pipeline
