// SPDX-License-Identifier: Apache-2.0
#include "support/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cctype>

namespace flbench::text {
namespace {

bool is_continuation(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
}

/// The bytes of the printable character that `text` starts with; 0 if there is none.
size_t printable_prefix(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7F ? 1 : 0;
  const size_t length = std::countl_one(lead);
  if (length < 2 || length > 4 || length > text.size()) return 0;
  if (!std::all_of(text.begin() + 1, text.begin() + length, is_continuation)) return 0;
  const bool is_control = lead == 0xC2 && static_cast<unsigned char>(text[1]) < 0xA0;
  return is_control ? 0 : length;
}

bool contains(std::string_view characters, char c) {
  return characters.find(c) != std::string_view::npos;
}

std::string quoted(std::string_view text, char quote, std::string_view inner_quote) {
  std::string result(1, quote);
  for (const char& c : text) result += c == quote ? inner_quote : std::string_view(&c, 1);
  return result + quote;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  while (!text.empty()) {
    const size_t length = printable_prefix(text);
    if (length > 0) {
      result += text.substr(0, length);
    } else {
      result += text[0] == '\n' ? "\\n" : fmt::format("\\x{:02x}", static_cast<uint8_t>(text[0]));
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return result;
}

size_t width(std::string_view text) {
  return text.size() - std::count_if(text.begin(), text.end(), is_continuation);
}

std::string shell_command(const std::vector<std::string>& words) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || contains("_-+=.,/:@", static_cast<char>(c));
  };
  std::string line;
  for (const std::string& word : words) {
    if (!line.empty()) line += ' ';
    const bool plain = !word.empty() && std::all_of(word.begin(), word.end(), is_plain);
    line += plain ? word : quoted(word, '\'', "'\\''");
  }
  return line;
}

std::string markdown(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) {
    if (c == '<' || c == '>' || c == '&') {
      result += c == '<' ? "&lt;" : c == '>' ? "&gt;" : "&amp;";
      continue;
    }
    if (contains("\\`*_[]|~#$@!", c)) result += '\\';
    result += c;
  }
  return result;
}

std::string csv_field(std::string_view text) {
  const size_t first = text.find_first_not_of(' ');
  const bool is_formula = first != std::string_view::npos && contains("=+-@\t\r\n", text[first]);
  const std::string field = (is_formula ? "'" : "") + std::string(text);
  return field.find_first_of(",;\"\t\r\n") == std::string::npos ? field
                                                                : quoted(field, '"', "\"\"");
}

}  // namespace flbench::text
