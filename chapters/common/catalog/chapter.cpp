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

bool add_chapter(Chapter chapter) {
  const int number = chapter.number;
  by_number().emplace(number, std::move(chapter));
  return true;
}

const std::map<int, Chapter>* flbench_chapter_catalog() {
  return &by_number();
}

}  // namespace flbench::chapters
