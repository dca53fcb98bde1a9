// SPDX-License-Identifier: Apache-2.0
#include "cli/chapter_option.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "backends/platforms/platform.h"

namespace flbench::cli {
namespace {

using chapters::Chapter;

/// "7", "07" and "ch07_memory_access" all name one.
bool names(const std::string& word, const Chapter& chapter) {
  return word == "all" || word == chapter.name || word == std::to_string(chapter.number) ||
         word == fmt::format("{:02}", chapter.number);
}

std::string plugin_of(const Chapter& chapter) {
  return chapter.language == chapters::Language::Python ? shipped_folder() / "chapters/plugin.py"
                                                        : install_prefix() / "lib/libchapters.so";
}

void add_once(std::vector<std::string>& words, const std::string& word) {
  if (std::ranges::count(words, word) == 0) words.push_back(word);
}

}  // namespace

const chapters::Catalog& chapter_catalog() {
  static const chapters::Catalog catalog(install_prefix() / "lib/libchapter_catalog.so");
  return catalog;
}

void add_chapter_option(CLI::App& parser, protocol::Settings& settings,
                        std::vector<std::string>& benchmarks) {
  const auto take = [&](const std::vector<std::string>& words) {
    const chapters::Catalog& catalog = chapter_catalog();
    if (!catalog.error.empty()) {
      throw std::invalid_argument(
          fmt::format("the chapters are not built ({}); run `make`", catalog.error));
    }
    for (const std::string& word : words) {
      std::vector<int> others;
      for (const auto& [number, chapter] : catalog.chapters) {
        if (!names(word, chapter)) {
          others.push_back(number);
          continue;
        }
        add_once(settings.plugins, plugin_of(chapter));
        add_once(benchmarks, chapter.name);
      }
      if (others.size() < catalog.chapters.size()) continue;
      throw std::invalid_argument(
          fmt::format("there is no chapter '{}'; use {} or all", word, fmt::join(others, ", ")));
    }
  };
  parser
      .add_option_function<std::vector<std::string>>(
          "--chapter", take, "Chapters to run, by number or name, such as 7,12, or all")
      ->delimiter(',')
      ->allow_extra_args(false);
}

std::optional<std::filesystem::path> chapter_counters(const std::string& benchmark) {
  if (chapter_catalog().find(benchmark) == nullptr) return std::nullopt;
  return shipped_folder() / "chapters" / benchmark / "counters.txt";
}

}  // namespace flbench::cli
