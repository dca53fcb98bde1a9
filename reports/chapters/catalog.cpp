// SPDX-License-Identifier: Apache-2.0
#include "reports/chapters/catalog.h"

#include <dlfcn.h>

namespace flbench::chapters {

metrics::Info Figure::info() const {
  return {unit != nullptr ? unit : metrics::infer_info(key).unit, better, source};
}

Metrics Chapter::derive(const Metrics& own, const Metrics& baseline) const {
  Metrics found = helper(Known(own), Known(baseline));
  std::erase_if(found, [](const auto& metric) { return !std::isfinite(metric.second); });
  return found;
}

Catalog::Catalog(const std::string& module_path) {
  void* module = dlopen(module_path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry_point = module == nullptr ? nullptr : dlsym(module, "flbench_chapter_catalog");
  if (entry_point == nullptr) {
    error = dlerror();
  } else {
    chapters = *reinterpret_cast<decltype(&flbench_chapter_catalog)>(entry_point)();
  }
}

const Chapter* Catalog::find(std::string_view benchmark) const {
  for (const auto& [number, chapter] : chapters) {
    if (benchmark == chapter.name) return &chapter;
  }
  return nullptr;
}

}  // namespace flbench::chapters
