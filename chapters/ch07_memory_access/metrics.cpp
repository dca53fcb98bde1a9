// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

namespace flbench::chapters::memory_access {

Metrics helper(const Known& own, const Known& /*baseline*/) {
  const double sectors = own["counter.l1tex_t_sectors_pipe_lsu_mem_global_op_ld_sum"] +
                         own["counter.l1tex_t_sectors_pipe_lsu_mem_global_op_st_sum"];
  const double requests = own["counter.l1tex_t_requests_pipe_lsu_mem_global_op_ld_sum"] +
                          own["counter.l1tex_t_requests_pipe_lsu_mem_global_op_st_sum"];
  return {{"memory.wasted_bytes", own["memory.bytes_transferred"] - own["memory.bytes_requested"]},
          {"memory.sectors_per_request", sectors / requests}};
}

const bool IS_LISTED = add_chapter({7,
                                    "ch07_memory_access",
                                    Language::Cpp,
                                    helper,
                                    {
                                        {"memory.bytes_requested", "lower", "measured", "bytes"},
                                        {"memory.bytes_transferred", "lower", "measured", "bytes"},
                                        {"memory.wasted_bytes", "lower", "derived"},
                                        {"memory.efficiency_pct", "higher", "measured"},
                                        {"memory.coalescing_pct", "higher", "measured"},
                                        {"memory.sectors_per_request", "neither", "derived"},
                                    }});

}  // namespace flbench::chapters::memory_access
