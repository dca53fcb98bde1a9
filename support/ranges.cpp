// SPDX-License-Identifier: Apache-2.0
#include "support/ranges.h"

#include <fmt/format.h>

#include <charconv>
#include <cstdint>
#include <stdexcept>

namespace flbench {
namespace {

constexpr size_t MAX_RANGE_VALUES = 10000;
constexpr int64_t MAX_RANGE_END = int64_t{1} << 50;

/// Reads the digits at `place` and moves past them. Negative if there are none, or too many.
int64_t take_number(const std::string& text, size_t& place) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data() + place, text.data() + text.size(), value);
  place = end - text.data();
  return error == std::errc() && value <= MAX_RANGE_END ? static_cast<int64_t>(value) : -1;
}

void expand(const std::string& whole, const std::string& text, std::vector<std::string>& values) {
  const auto refuse = [&](const std::string& advice) {
    return std::invalid_argument(fmt::format("cannot use the range in '{}'; {}", whole, advice));
  };
  const size_t dots = text.find("..");
  if (dots == std::string::npos) {
    if (values.size() == MAX_RANGE_VALUES) {
      throw refuse(fmt::format("give one of at most {} values", MAX_RANGE_VALUES));
    }
    return values.push_back(text);
  }
  const size_t start = text.substr(0, dots).find_last_not_of("0123456789") + 1;
  size_t place = start;
  const int64_t first = take_number(text, place);
  place = dots + 2;
  const int64_t last = take_number(text, place);
  const bool has_step = place < text.size() && text[place] == ':';
  const int64_t step = has_step ? take_number(text, ++place) : first;
  const bool is_negative = start > 0 && text[start - 1] == '-';
  if (first < 0 || last < first || step <= 0 || is_negative || text.substr(place, 1) == ".") {
    throw refuse("write 256..4096 to double, or 0..4096:512 to add");
  }
  for (int64_t value = first; value <= last; value += has_step ? step : value) {
    expand(whole, text.substr(0, start) + std::to_string(value) + text.substr(place), values);
  }
}

}  // namespace

std::vector<std::string> expand_ranges(const std::string& text) {
  std::vector<std::string> values;
  expand(text, text, values);
  return values;
}

}  // namespace flbench
