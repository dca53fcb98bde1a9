// SPDX-License-Identifier: Apache-2.0
#include "reports/tables/metric_table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "metrics/derived.h"
#include "reports/tables/table.h"
#include "support/text.h"

namespace flbench {

std::string metric_table(std::span<const Result> variants, const std::vector<std::string>& keys) {
  Table table;
  for (const std::string& key : keys) {
    const auto has_it = [&](const Result& result) { return result.metrics.contains(key); };
    if (std::ranges::none_of(variants, has_it)) continue;
    auto& row = table.rows.emplace_back(1, key);
    for (const Result& result : variants) {
      const auto value = metrics::find(result.metrics, key);
      row.push_back(!value                         ? ""
                    : *value == std::round(*value) ? fmt::format("{:.0f}", *value)
                                                   : figure(*value));
    }
  }
  if (table.rows.empty()) return "";
  table.columns.push_back({"metric"});
  for (const Result& result : variants) table.columns.push_back({result.variant, Table::Right});
  return text::printable(describe(variants[0].of)) + "\n" + table.text();
}

}  // namespace flbench
