// SPDX-License-Identifier: Apache-2.0
// The traces of SOL-ExecBench and FlashInfer-Bench. The two share a schema, except that
// FlashInfer-Bench lacks two statuses, and writes errors that are not finite as strings.
#include <fmt/format.h>

#include "metrics/derived.h"
#include "reports/run/run_json.h"
#include "reports/sets/export_choice.h"
#include "reports/sets/exports.h"

namespace flbench::sets {
namespace {

/// Empty for a solution that was not evaluated, which gets no trace.
std::string_view trace_status(const Result& result, bool is_sol) {
  if (result.status == Status::Ok) return "PASSED";
  const std::string cause = cause_of(result);
  if (cause == "reference") return is_sol ? "INVALID_REFERENCE" : "";
  if (result.status == Status::Skipped) return "";
  if (cause == "trick" && is_sol) return "REWARD_HACK";
  static const std::map<std::string, std::string_view> by_cause = {
      {"compile", "COMPILE_ERROR"},
      {"timeout", "TIMEOUT"},
      {"shape", "INCORRECT_SHAPE"},
      {"dtype", "INCORRECT_DTYPE"},
      {"values", "INCORRECT_NUMERICAL"}};
  const auto found = by_cause.find(cause);
  return found == by_cause.end() ? "RUNTIME_ERROR" : found->second;
}

Json trace_correctness(const Result& result, bool is_sol) {
  const Json& verdict = set_verdict_of(result);
  const auto absolute = magnitude_in(verdict, "max_abs_error");
  const double our_error = metrics::find(result.metrics, "accuracy.max_abs_error").value_or(0);
  Json json = {
      {"max_absolute_error", absolute.value_or(verdict.is_object() ? 0 : std::abs(our_error))},
      {"max_relative_error", magnitude_in(verdict, "max_rel_error").value_or(0)},
      {"extra", nullptr}};
  if (const auto passes = passes_set(result)) json["extra"] = {{"passes_set_tolerance", *passes}};
  if (absolute || passes_set(result) != false) return json;
  // An error that is not finite is left out of a run file, and the reason tells which it was.
  std::string reason = text_in(verdict, "reason");
  for (char& c : reason) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const bool is_inf =
      reason.find("inf") != std::string::npos && reason.find("nan") == std::string::npos;
  if (is_sol) {
    json[is_inf ? "has_inf" : "has_nan"] = true;
  } else {
    json["max_absolute_error"] = json["max_relative_error"] = is_inf ? "Infinity" : "NaN";
  }
  return json;
}

/// A trace that passed must have these figures, so zero stands for one that was not measured.
Json trace_performance(const Evaluation& evaluation) {
  const auto milliseconds = [](const Result* result) {
    return result == nullptr ? 0 : trusted_median_us(*result).value_or(0) / 1e3;
  };
  return {{"latency_ms", milliseconds(evaluation.result)},
          {"reference_latency_ms", milliseconds(evaluation.stock)},
          {"speedup_factor", speedup_vs_stock(*evaluation.result).value_or(0)}};
}

std::string trace_log(const Result& result) {
  std::string log = fmt::format("flbench: {}", name_of(result.status));
  if (!result.reason.empty()) log += ": " + result.reason;
  if (result.status == Status::Ok)
    log += result.of.timer == NO_TIMER ? ", not timed" : ", timer " + result.of.timer;
  for (const std::string& warning : result.warnings) log += "\nwarning: " + warning;
  const std::string printed = text_in(result.extra, "log");
  return printed.empty() ? log : log + "\n" + printed;
}

std::string trace_line(const Run& run, const Evaluation& evaluation) {
  const Result& result = *evaluation.result;
  const bool is_sol = format_of(result) == SOL_EXECBENCH;
  const std::string_view status = trace_status(result, is_sol);
  if (status.empty()) return "";
  const Json& workload = member(problem_of(result), "workload");
  // A definition that could not be read has none.
  if (!workload.is_object() && result.status == Status::Skipped) return "";
  if (!workload.is_object()) {
    throw std::invalid_argument(
        fmt::format("{} has no 'problem.workload' object, which its trace needs; run it again",
                    describe(result.of)));
  }
  const auto recorded = [&](const char* name) {
    const std::string value = run.field(result, name);
    return value.empty() ? "unknown" : value;
  };
  Json libs = Json::object();
  for (const char* name : {"torch", "triton", "flbench"}) {
    if (const std::string version = run.field(result, name); !version.empty()) libs[name] = version;
  }
  const bool has_errors = status == "PASSED" || status == "INCORRECT_NUMERICAL";
  const Json outcome = {
      {"status", status},
      {"environment", {{"hardware", recorded("device")}, {"libs", libs}}},
      {"timestamp", recorded("date")},
      {"log", trace_log(result)},
      {"correctness", has_errors ? trace_correctness(result, is_sol) : Json()},
      {"performance", status == "PASSED" ? trace_performance(evaluation) : Json()}};
  return dump({{"definition", result.of.benchmark},
               {"workload", workload},
               {"solution", result.variant},
               {"evaluation", outcome}}) +
         "\n";
}

}  // namespace
}  // namespace flbench::sets

namespace flbench {

std::string traces_text(const Run& run) {
  std::string lines;
  for (const sets::GradedSet& set :
       sets::sets_to_export(run, {sets::SOL_EXECBENCH, sets::FLASHINFER_BENCH}, "--traces")) {
    for (const sets::Problem& problem : set.problems) {
      for (const sets::Solution& solution : problem.solutions) {
        for (const auto& evaluation : solution.cases) lines += sets::trace_line(run, evaluation);
      }
    }
  }
  return lines;
}

}  // namespace flbench
