// SPDX-License-Identifier: Apache-2.0
#include "reports/counters/counter_set.h"

#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <sstream>

#include "support/input_file.h"

namespace flbench::ncu {
namespace {

bool is_identifier(std::string_view word) {
  const auto is_part = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
  return std::isalpha(static_cast<unsigned char>(word[0])) != 0 &&
         std::ranges::all_of(word, is_part);
}

}  // namespace

CounterSet load_counter_set(const std::filesystem::path& path) {
  std::istringstream lines(read_text(path, "counter set", 1));
  CounterSet set;
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    std::istringstream stream(line.substr(0, line.find('#')));
    const std::vector<std::string> words(std::istream_iterator<std::string>(stream), {});
    if (words.empty()) continue;
    if (words.size() == 1 && words[0] == "whole_call") {
      set.is_whole_call = true;
    } else if (words.size() == 2 && words[0] == "section" && is_identifier(words[1])) {
      set.sections.push_back(words[1]);
    } else if (words.size() == 1 && is_identifier(words[0]) &&
               words[0].find('_') != words[0].npos) {
      set.counters.push_back(words[0]);
    } else {
      throw std::invalid_argument(fmt::format(
          "line {} of the counter set '{}' is malformed; write one counter's name, `section NAME` "
          "or `whole_call`",
          number, path.string()));
    }
  }
  if (!set.counters.empty()) return set;
  throw std::invalid_argument(fmt::format(
      "the counter set '{}' names no counter; `ncu --query-metrics` lists them", path.string()));
}

std::string key_of_counter(std::string_view name) {
  std::string key(COUNTER_CATEGORY);
  for (const unsigned char c : name) {
    if (std::isalnum(c) != 0) {
      key += static_cast<char>(std::tolower(c));
    } else if (key.back() != '_') {
      key += '_';
    }
  }
  return key;
}

}  // namespace flbench::ncu
