// SPDX-License-Identifier: Apache-2.0
#include "reports/tables/profile_table.h"

#include <fmt/format.h>

#include "metrics/derived.h"
#include "reports/counters/ncu_counters.h"
#include "reports/tables/table.h"
#include "support/text.h"

namespace flbench {
namespace {

struct CounterRow {
  const char* label;
  const char* key;
  const char* format;
  double unit = 1;
};

constexpr CounterRow COUNTER_ROWS[] = {
    {"time under ncu", "profile.duration_us", "{:.1f} us"},
    {"kernels launched", "profile.launches", "{:.0f}"},
    {"memory bandwidth", "profile.dram_gbps", "{:.0f} GB/s"},
    {"  of the theoretical peak", "profile.dram_pct", "{:.0f}%"},
    {"  bytes moved", "profile.dram_bytes", "{:.1f} MB", 1e6},
    {"  bytes needed", "work.bytes", "{:.1f} MB", 1e6},
    {"coalescing", "memory.coalescing_pct", "{:.0f}%"},
    {"bank conflicts", "kernel.bank_conflicts", "{:.0f}"},
    {"occupancy", "profile.occupancy_pct", "{:.0f}%"},
    {"  at most", "profile.max_occupancy_pct", "{:.0f}%"},
    {"registers a thread", "optimization.registers_per_thread", "{:.0f}"},
    {"spills and other local accesses", "profile.local_accesses", "{:.0f}"},
    {"instruction issue", "profile.issue_pct", "{:.0f}%"},
    {"tensor cores", "profile.tensor_core_pct", "{:.0f}%"},
};
constexpr const char* STALL_LABELS[] = {"main stall", "second stall"};

}  // namespace

std::string profile_report(const Run& run) {
  Table table{{{"counter"}}};
  for (const CounterRow& row : COUNTER_ROWS) table.rows.push_back({row.label});
  for (const char* label : STALL_LABELS) table.rows.push_back({label});
  std::string sentences;
  for (const Result& result : run.results) {
    if (!result.extra.contains(LIMITER)) continue;
    table.columns.push_back({result.variant, Table::Right});
    auto cells = table.rows.begin();
    for (const CounterRow& row : COUNTER_ROWS) {
      const auto value = metrics::find(result.metrics, row.key);
      cells++->push_back(value ? fmt::format(fmt::runtime(row.format), *value / row.unit) : "-");
    }
    const auto waits = ncu::stalls(result.metrics);
    for (size_t i = 0; i < std::size(STALL_LABELS); ++i) {
      cells++->push_back(
          i < waits.size() ? fmt::format("{} {:.0f}%", waits[i].first, waits[i].second) : "-");
    }
    sentences += text::printable(fmt::format("{} is limited by {}.", result.variant,
                                             as_text(result.extra[LIMITER]))) +
                 "\n";
  }
  return sentences.empty() ? "" : "\n" + table.text() + "\n" + sentences;
}

}  // namespace flbench
