// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::host_tuning {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  return {{"host.threads_per_core", own["host.threads"] / own["host.cores"]},
          {"host.lookups_per_second", 1e3 * own["host.lookups"] / own.ms()}};
}

const bool IS_LISTED = add_chapter({3,
                                    "ch03_host_tuning",
                                    Language::Python,
                                    helper,
                                    {
                                        {"host.lookups", "neither", "declared"},
                                        {"host.cores", "neither", "measured"},
                                        {"host.threads", "neither", "measured"},
                                        {"host.threads_per_core", "neither", "derived"},
                                        {"host.preemptions", "lower", "measured"},
                                        {"host.huge_pages_pct", "higher", "measured"},
                                        {"host.lookups_per_second", "higher", "derived"},
                                    }});

}  // namespace flbench::chapters::host_tuning
