// SPDX-License-Identifier: Apache-2.0
// Escapes user-supplied text for a terminal, a shell, Markdown or CSV.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace flbench::text {

/// One line for a terminal: control characters and broken UTF-8 are written as escapes.
std::string printable(std::string_view text);

/// The columns that printable text takes, counting one for each code point.
size_t width(std::string_view text);

/// A command line that a POSIX shell splits back into exactly these words.
std::string shell_command(const std::vector<std::string>& words);

/// Inline Markdown that renders as the text itself, inside a table cell too.
std::string markdown(std::string_view text);

/// One CSV field. What a spreadsheet would take for a formula gets a leading apostrophe.
std::string csv_field(std::string_view text);

}  // namespace flbench::text
