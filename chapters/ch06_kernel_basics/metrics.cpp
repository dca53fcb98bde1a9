// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::kernel_basics {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  const double wavefronts = own["profile.shared_wavefronts"];
  return {
      {"kernel.elements_per_second", 1e3 * own["kernel.elements"] / own.ms()},
      // 1 where there is no conflict.
      {"kernel.shared_replay_ratio", wavefronts / (wavefronts - own["kernel.bank_conflicts"])},
      {"kernel.active_lanes",
       own["counter.smsp_thread_inst_executed_sum"] / own["counter.smsp_inst_executed_sum"]},
  };
}

const bool IS_LISTED = add_chapter({6,
                                    "ch06_kernel_basics",
                                    Language::Cpp,
                                    helper,
                                    {
                                        {"kernel.elements", "neither", "declared"},
                                        {"kernel.elements_per_second", "higher", "derived"},
                                        {"kernel.bank_conflicts", "lower", "measured"},
                                        {"kernel.shared_replay_ratio", "lower", "derived"},
                                        {"kernel.divergent_branches", "lower", "measured"},
                                        {"kernel.active_lanes", "higher", "derived"},
                                    }});

}  // namespace flbench::chapters::kernel_basics
