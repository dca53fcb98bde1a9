// SPDX-License-Identifier: Apache-2.0
// What the command knows of a chapter. Each adds itself in its metrics.cpp.
#pragma once

#include <cmath>
#include <vector>

#include "metrics/derived.h"

namespace flbench::chapters {

using metrics::Metrics;

/// A result's metrics. One that is missing is NaN, and so is whatever is worked out from it.
class Known {
 public:
  explicit Known(const Metrics& metrics) : metrics_(metrics) {}

  double operator[](std::string_view key) const {
    return metrics::find(metrics_, key).value_or(NAN);
  }
  double ms() const { return (*this)["time.median_us"] / 1e3; }

 private:
  const Metrics& metrics_;
};

/// NaN if any is.
double largest(std::initializer_list<double> values);

/// A key in a chapter's table.
struct Figure {
  const char* key;
  const char* better;
  const char* source;
  const char* unit = nullptr;  ///< Null for what the key's ending says.

  metrics::Info info() const;
};

enum class Language { Cpp, Python };

struct Chapter {
  int number;
  const char* name;  ///< Of its folder and of its benchmark.
  Language language;
  /// A pure function of one variant's metrics and the baseline's. It gives the same keys whatever
  /// they hold.
  Metrics (*helper)(const Known& own, const Known& baseline);
  std::vector<Figure> figures;

  /// What the helper can work out: never NaN or an infinity.
  Metrics derive(const Metrics& own, const Metrics& baseline = {}) const;
};

/// Returns true, so that it can initialize a static.
bool add_chapter(Chapter chapter);
const std::map<int, Chapter>& all_chapters();
/// Null if the benchmark is no chapter's.
const Chapter* chapter_of(std::string_view benchmark);

}  // namespace flbench::chapters
