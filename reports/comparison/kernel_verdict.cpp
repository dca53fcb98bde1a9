// SPDX-License-Identifier: Apache-2.0
#include "reports/comparison/kernel_verdict.h"

#include <algorithm>

#include "reports/comparison/comparison_output.h"

namespace flbench {
namespace {

/// Without the metrics that only repeat its time.
Result as_entry(Result result, const std::string& name) {
  result.variant = name;
  // It marks a C++ kernel that was called just as the Python function beside it was.
  if (result.extra.contains(CALLER)) result.extra.erase(CALLER);
  std::erase_if(result.metrics, [](const auto& metric) {
    return !metric.first.starts_with("accuracy.") && !metric.first.starts_with("memory.");
  });
  return result;
}

}  // namespace

KernelVerdict judge_kernels(const Run& run, const CompareOptions& options) {
  std::map<std::pair<Case, std::string>, const Result*> by_name;
  for (const Result& result : run.results) by_name[{result.of, result.variant}] = &result;
  Run before{run.environment, run.metric_info};
  before.environment[ALTERNATION] = "one run";
  Run after = before;
  const Json kernels = run.environment.value("kernels", Json::object());
  for (const Result& result : run.results) {
    // A plugin's variants are in no order of before and after.
    if (!kernels.contains(result.versus())) continue;
    const auto first = by_name.find({result.of, result.versus()});
    if (first == by_name.end() || result.of.timer == NO_TIMER) continue;
    // The table has said why one of them is out.
    if (result.status == Status::Skipped || first->second->status != Status::Ok) continue;
    const std::string name = result.variant + " against " + result.versus();
    before.results.push_back(as_entry(*first->second, name));
    after.results.push_back(as_entry(result, name));
  }
  if (after.results.empty()) return {};
  const Comparison comparison = compare_runs(before, after, options);
  return {"\n" + comparison_text(comparison, {}), comparison.exit_status};
}

}  // namespace flbench
