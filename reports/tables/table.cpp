// SPDX-License-Identifier: Apache-2.0
#include "reports/tables/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "support/text.h"

namespace flbench {
namespace {

using Row = std::vector<std::string>;

/// One very long name should not push every other row apart.
constexpr size_t WIDEST_PADDING = 120;

/// The titles and rows, escaped, with only the columns in use.
struct Grid {
  std::vector<Table::Align> aligns;
  std::vector<Row> rows;

  Grid(const Table& table, std::string (*escape)(std::string_view)) : rows(table.rows.size() + 1) {
    for (size_t c = 0; c < table.columns.size(); ++c) {
      const auto is_filled = [c](const Row& row) { return c < row.size() && !row[c].empty(); };
      if (std::none_of(table.rows.begin(), table.rows.end(), is_filled)) continue;
      aligns.push_back(table.columns[c].align);
      rows[0].push_back(escape(table.columns[c].title));
      for (size_t r = 0; r < table.rows.size(); ++r) {
        rows[r + 1].push_back(is_filled(table.rows[r]) ? escape(table.rows[r][c]) : "");
      }
    }
  }
};

}  // namespace

std::string Table::text() const {
  if (rows.empty()) return "";
  const Grid grid(*this, text::printable);
  std::vector<size_t> widths(grid.aligns.size());
  for (const Row& row : grid.rows) {
    for (size_t c = 0; c < row.size(); ++c) {
      widths[c] = std::max(widths[c], std::min(WIDEST_PADDING, text::width(row[c])));
    }
  }
  std::string result;
  for (const Row& row : grid.rows) {
    std::string line;
    for (size_t c = 0; c < row.size(); ++c) {
      const std::string padding(widths[c] - std::min(widths[c], text::width(row[c])), ' ');
      line += (grid.aligns[c] == Left ? row[c] + padding : padding + row[c]) + "  ";
    }
    result += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return result;
}

std::string Table::markdown() const {
  if (rows.empty()) return "";
  Grid grid(*this, text::markdown);
  Row rule;
  for (const Align align : grid.aligns) rule.emplace_back(align == Left ? "---" : "---:");
  grid.rows.insert(grid.rows.begin() + 1, rule);
  std::string result;
  for (const Row& row : grid.rows) {
    for (const std::string& cell : row) result += "| " + cell + " ";
    result += "|\n";
  }
  return result;
}

std::string figure(double value) {
  const double size = std::abs(value);
  if (size == 0) return "0";
  if (size < 1e-2 || size >= 1e12) return fmt::format("{:.2e}", value);
  return fmt::format("{:.{}f}", value, size >= 1000 ? 0 : size >= 100 ? 1 : size >= 10 ? 2 : 3);
}

}  // namespace flbench
