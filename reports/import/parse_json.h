// SPDX-License-Identifier: Apache-2.0
// The parser for benchmark results, which are large and not always strict JSON.
#pragma once

#include <functional>

#include "reports/run/run.h"

namespace flbench {

inline constexpr int MAX_JSON_DEPTH = 64;

/// Returns true if it has taken the object, which is then left out of the document.
using ResultSink = std::function<bool(Json& object)>;

/// A bare NaN or infinity, as Google Benchmark and Python write them, becomes null. Each object of
/// the top-level `results` is offered to `sink` as soon as it is parsed, so that a large file is
/// never one tree in memory. Throws std::invalid_argument.
Json parse_json(std::string text, const ResultSink& sink);

}  // namespace flbench
