// SPDX-License-Identifier: Apache-2.0
// What the command knows of the chapters. It loads them from a module that chapters/ builds.
#pragma once

#include <cmath>
#include <vector>

#include "metrics/catalog.h"

namespace flbench::chapters {

using metrics::Metrics;

/// A result's metrics. A missing metric is NaN, and so is anything computed from it.
class Known {
 public:
  explicit Known(const Metrics& metrics) : metrics_(metrics) {}

  double operator[](std::string_view key) const {
    const auto found = metrics_.find(key);
    return found == metrics_.end() ? NAN : found->second;
  }
  double ms() const { return (*this)["time.median_us"] / 1e3; }

 private:
  const Metrics& metrics_;
};

/// A key in a chapter's table.
struct Figure {
  const char* key;
  const char* better;
  const char* source;
  const char* unit = nullptr;  ///< Null to take the unit from the key's suffix.

  metrics::Info info() const;
};

enum class Language { Cpp, Python };

struct Chapter {
  int number;
  const char* name;  ///< Of its folder and of its benchmark.
  Language language;
  /// A pure function of one variant's metrics and the baseline's. It returns the same keys for any
  /// input.
  Metrics (*helper)(const Known& own, const Known& baseline);
  std::vector<Figure> figures;
  /// The figure that the technique exists to improve, or null if that is the time.
  const char* judged_by = nullptr;

  /// The helper's finite values.
  Metrics derive(const Metrics& own, const Metrics& baseline = {}) const;
};

/// The module's entry point: its chapters, by number.
extern "C" const std::map<int, Chapter>* flbench_chapter_catalog();

struct Catalog {
  /// Loads a module for the life of the process. If that fails, the catalog is empty.
  explicit Catalog(const std::string& module_path);

  /// Null if the benchmark is not a chapter.
  const Chapter* find(std::string_view benchmark) const;

  std::map<int, Chapter> chapters;
  std::string error;  ///< Why the module did not load; empty if it did.
};

}  // namespace flbench::chapters
