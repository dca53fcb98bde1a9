// SPDX-License-Identifier: Apache-2.0
#include "chapters/common/catalog/chapter.h"

#include <algorithm>

namespace flbench::chapters {
namespace {

std::map<int, Chapter>& by_number() {
  static std::map<int, Chapter> all;
  return all;
}

}  // namespace

double largest(std::initializer_list<double> values) {
  return std::ranges::any_of(values, [](double value) { return std::isnan(value); })
             ? NAN
             : std::max(values);
}

metrics::Info Figure::info() const {
  return {unit != nullptr ? unit : metrics::infer_info(key).unit, better, source};
}

Metrics Chapter::derive(const Metrics& own, const Metrics& baseline) const {
  Metrics found = helper(Known(own), Known(baseline));
  std::erase_if(found, [](const auto& metric) { return !std::isfinite(metric.second); });
  return found;
}

bool add_chapter(Chapter chapter) {
  const int number = chapter.number;
  by_number().emplace(number, std::move(chapter));
  return true;
}

const std::map<int, Chapter>& all_chapters() {
  return by_number();
}

const Chapter* chapter_of(std::string_view benchmark) {
  for (const auto& [number, chapter] : all_chapters()) {
    if (benchmark == chapter.name) return &chapter;
  }
  return nullptr;
}

}  // namespace flbench::chapters
