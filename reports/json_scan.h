// SPDX-License-Identifier: Apache-2.0
// One quick pass over a file's text, before the JSON library reads it.
#pragma once

#include <string>

#include "reports/run.h"

namespace flbench {

/// A result's `samples_us` and `metrics`, where they were plain enough to lift out of the text.
struct LiftedNumbers {
  metrics::Rounds samples_us;
  metrics::Metrics metrics;
};

/// Refuses nesting past `max_depth`, with std::invalid_argument, and writes null for the non-finite
/// numbers that Google Benchmark and Python put in their JSON.
///
/// It also empties the two fields that make up most of a run file, which the library reads several
/// times slower, and returns them for each object of the top-level `results`. Whatever is unusual
/// or wrong is left in the text for the library to judge, and lines keep their numbers.
std::vector<LiftedNumbers> scan_json(std::string& text, int max_depth);

}  // namespace flbench
