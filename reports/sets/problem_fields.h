// SPDX-License-Identifier: Apache-2.0
// Reads the fields that `--problem` adds to a result. A value of the wrong type counts as absent.
#pragma once

#include <optional>

#include "reports/run/run.h"

namespace flbench::sets {

inline constexpr std::string_view KERNELBENCH = "kernelbench";
inline constexpr std::string_view SOL_EXECBENCH = "sol-execbench";
inline constexpr std::string_view FLASHINFER_BENCH = "flashinfer-bench";

/// Null unless `object` is an object with that member.
const Json& member(const Json& object, const char* name);
std::string text_in(const Json& object, const char* name);
/// A number that is not negative.
std::optional<double> magnitude_in(const Json& object, const char* name);
/// An integer that is not negative.
std::optional<int64_t> index_in(const Json& object, const char* name);

inline const Json& problem_of(const Result& result) {
  return member(result.extra, "problem");
}
inline std::string format_of(const Result& result) {
  return text_in(problem_of(result), "format");
}
inline const Json& set_verdict_of(const Result& result) {
  return member(result.extra, "set_verdict");
}

/// Whether the set's own tolerance accepts the outputs; nothing if it was not applied.
std::optional<bool> passes_set(const Result& result);

/// Why a result is not ok: its field `cause`, or else what its status implies. May be empty.
std::string cause_of(const Result& result);

/// Nothing unless the result is ok, and was timed undisturbed.
std::optional<double> trusted_median_us(const Result& result);
std::optional<double> speedup_vs_stock(const Result& result);

}  // namespace flbench::sets
