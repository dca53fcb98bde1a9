// SPDX-License-Identifier: Apache-2.0
// The flbench-run format.
#pragma once

#include "reports/run/run.h"

namespace flbench {

inline constexpr std::string_view RUN_FORMAT = "flbench-run";
inline constexpr int RUN_VERSION = 1;

/// These throw std::invalid_argument.
Case case_from_json(const Json& json);
Result result_from_json(Json json);
metrics::Catalog catalog_from_json(const Json& json);
/// Everything but the results.
Run head_from_json(Json json);

Json to_json(const Case& of);
Json to_json(const Result& result);
Json to_json(const metrics::Catalog& catalog);

/// One line of strict JSON. Bytes that are not UTF-8 are replaced.
std::string dump(const Json& json);

/// A whole file, one result to a line.
std::string run_text(const Run& run);

}  // namespace flbench
