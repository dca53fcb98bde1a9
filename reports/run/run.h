// SPDX-License-Identifier: Apache-2.0
// A run file, in memory. docs/run-file.md describes the format.
#pragma once

#include <nlohmann/json.hpp>
#include <set>

#include "metrics/catalog.h"
#include "metrics/statistics.h"

namespace flbench {

using Json = nlohmann::json;
using Params = std::map<std::string, std::string>;

enum class Status { Ok, Skipped, Wrong, Invalid, Failed };

std::string_view name_of(Status status);
/// Throws std::invalid_argument.
Status parse_status(std::string_view name);

/// Wrong, invalid or failed.
inline bool is_failure(Status status) {
  return status != Status::Ok && status != Status::Skipped;
}

/// The timer of a result that was verified and not timed.
inline constexpr std::string_view NO_TIMER = "none";

/// A field of a result: a variant of its case, besides baseline and stock, to give a speedup over.
inline constexpr const char* VERSUS = "versus";

/// A field of a result: "python" if a C++ variant was timed as a call from there.
inline constexpr const char* CALLER = "caller";

/// A field of the environment: the state of the lines that the cold timer's flush leaves.
inline constexpr const char* CACHE_FLUSH = "cache_flush";

/// A field of the environment: a name that two runs share if their rounds were interleaved.
inline constexpr const char* ALTERNATION = "alternation";

/// The pass of a forward whose inputs require grad.
inline constexpr const char* TRAINING_FORWARD = "training_forward";

inline constexpr const char* PEAK_BYTES = "memory.peak_bytes";
/// The part of that from outside PyTorch's allocator. Where it is absent, no such part was counted.
inline constexpr const char* RAW_BYTES = "memory.raw_bytes";

/// A field of an imported result that has no time: the name that its tool gives the missing field.
inline constexpr const char* LACKS = "lacks";

/// A field of an unfinished run: the cases that lack rounds, and how many each variant is to have.
inline constexpr const char* OUTSTANDING = "outstanding";

/// A field of a run: the cases that were too large for the device, each with a reason.
inline constexpr const char* LEFT_OUT = "left_out";

/// What the variants that are measured side by side have in common.
struct Case {
  std::string benchmark;
  Params params;
  std::string timer;

  /// Empty if it has none of that name.
  std::string param(const std::string& name) const;

  auto operator<=>(const Case&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm
};

struct Result {
  Case of;
  std::string variant;
  Status status = Status::Ok;
  std::string reason;
  std::string replay;  ///< A command that shows a failure again.
  std::string kernel;
  int64_t warmup = 0;
  metrics::Rounds samples_us;  ///< No round is empty, and every sample is positive.
  /// The indices of the rounds that other programs disturbed.
  std::set<size_t> disturbed_rounds;
  metrics::Metrics metrics;
  std::vector<std::string> warnings;
  Json environment;  ///< Null unless it differs from the run's.
  Json extra;        ///< Fields that this version does not know; they are written back.

  /// Sets a status other than ok, and drops the timings: a wrong kernel gets no speed figure.
  void reject(Status why, std::string text);
  /// Adds a warning, unless one that starts alike, up to a colon, is there.
  void warn(const std::string& text);
  /// Whether too few of its rounds were undisturbed for its time to be trusted.
  bool is_disturbed() const;
  /// The field VERSUS; empty if there is none.
  std::string versus() const;
};

struct Run {
  Json environment = Json::object();
  metrics::Catalog metric_info;
  std::vector<Result> results;
  Json extra;

  /// A field of the environment that a result was measured in, as text; empty if unknown.
  std::string field(const Result& result, const std::string& name) const;
  metrics::Info info(std::string_view key) const;
  /// False only if the file says so.
  bool is_complete() const { return !extra.contains("complete") || extra["complete"] != false; }
};

/// "16384x4096 bf16 forward dim=0"
std::string describe(const Params& params);
/// "gelu 16384x4096 bf16 forward", with the timer unless it is the default.
std::string describe(const Case& of);

/// The product of the sizes in the parameter `shape`; 1 if there is none.
double shape_elements(const Params& params);

/// A string as it is, and any other value as JSON.
std::string as_text(const Json& value);

}  // namespace flbench
