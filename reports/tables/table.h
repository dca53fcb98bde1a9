// SPDX-License-Identifier: Apache-2.0
// Tables for a terminal or for Markdown. Whatever a cell holds stays text.
#pragma once

#include <string>
#include <vector>

namespace flbench {

struct Table {
  enum Align { Left, Right };
  struct Column {
    std::string title;
    Align align = Left;
  };

  std::vector<Column> columns;
  std::vector<std::vector<std::string>> rows;  ///< A row may be short.

  /// These leave out any column that is empty in every row.
  std::string text() const;
  std::string markdown() const;
};

/// About four significant digits, with an exponent only for the very small and the very large.
std::string figure(double value);

}  // namespace flbench
