// SPDX-License-Identifier: Apache-2.0
#include "harness/audit.h"

#include <fmt/format.h>

#include <set>

#include "backends/routing/kernel_table.h"
#include "harness/registry.h"
#include "harness/variant.h"

namespace flbench::harness {
namespace {

bool passes_without_running(Benchmark& benchmark) {
  try {
    return benchmark.validate(Extent::Everything).failure.empty();
  } catch (const c10::Error&) {  // such as the use of an output that is still undefined
    return false;
  }
}

Words inspect(const Lab& lab, Benchmark& benchmark) {
  Words findings;
  benchmark.setup();
  const Config config = benchmark.config();
  if (config.warmup && *config.warmup < config.min_warmup()) {
    findings.push_back(
        fmt::format("warmup {} is under the minimum of {}", *config.warmup, config.min_warmup()));
  }
  benchmark.prepare({lab.settings().seed});
  if (passes_without_running(benchmark)) {
    findings.emplace_back("validate() passes before anything has run, so it checks no result");
  }
  benchmark.run();
  lab.testbed().synchronize();
  if (const std::string failure = benchmark.validate(Extent::Everything).failure;
      !failure.empty()) {
    findings.push_back("its result is wrong: " + failure);
  }
  for (const CustomMetric& metric : benchmark.custom_metrics()) {
    const std::string reason = metric.invalid_reason();
    if (!reason.empty()) findings.push_back(fmt::format("metric '{}' {}", metric.key, reason));
  }
  return findings;
}

}  // namespace

Words audit(Lab& lab, const std::string& benchmark) {
  const Words names = suite(benchmark).variants(lab.device());
  Words findings;
  for (const std::string_view needed : {routing::BASELINE, routing::OPTIMIZED}) {
    if (std::ranges::count(names, needed) == 0)
      findings.push_back(fmt::format("it has no {} variant", needed));
  }
  std::set<std::string> passes;
  for (Params params : suite(benchmark).cases({}, lab.device(), false)) {
    const std::string pass = params.contains("pass") ? " " + params["pass"] : "";
    if (!passes.insert(pass).second) continue;
    std::vector<Variant> variants = make_variants(lab, {benchmark, params}, names);
    Words of_case;
    for (Variant& variant : variants) {
      Words own;
      variant.attempt("audit", [&] { own = inspect(lab, *variant.benchmark); });
      variant.tear_down();
      const Result& result = variant.result;
      const bool is_of_pair =
          result.variant == routing::BASELINE || result.variant == routing::OPTIMIZED;
      if (is_failure(result.status) || (is_of_pair && !variant.is_ok()))
        own.push_back(result.reason);
      for (const std::string& finding : own)
        of_case.push_back(fmt::format("{}{}: {}", result.variant, pass, finding));
    }
    // What no variant can run is not for this platform.
    const auto is_skipped = [](const Variant& one) { return one.result.status == Status::Skipped; };
    if (!std::ranges::all_of(variants, is_skipped))
      findings.insert(findings.end(), of_case.begin(), of_case.end());
  }
  return findings;
}

}  // namespace flbench::harness
