// SPDX-License-Identifier: Apache-2.0
#include "cli/judging.h"

#include <fmt/format.h>

namespace flbench::cli {
namespace {

double fraction_of(std::string percent, const char* flag) {
  if (percent.ends_with('%')) percent.pop_back();
  if (!between(0, 1e6)(percent).empty()) {
    throw std::invalid_argument(
        fmt::format("cannot read {} '{}'; give a percentage, such as 5", flag, percent));
  }
  return std::strtod(percent.c_str(), nullptr) / 100;
}

/// A misspelt key would otherwise leave a gate silently open.
void check_key(const std::string& key, const Run& baseline, const Run& candidate) {
  const auto has_key = [&](const auto& by_key) {
    const auto next = by_key.lower_bound(key + ".");
    return by_key.contains(key) || (next != by_key.end() && next->first.starts_with(key + "."));
  };
  if (has_key(metrics::builtin_catalog()) ||
      std::ranges::any_of(baseline.results, has_key, &Result::metrics) ||
      std::ranges::any_of(candidate.results, has_key, &Result::metrics)) {
    return;
  }
  throw std::invalid_argument(fmt::format(
      "neither run has a metric or category '{}'; --all-metrics shows those they have", key));
}

}  // namespace

void add_threshold_option(CLI::App& parser, JudgingOptions& options) {
  parser
      .add_option("--threshold", options.thresholds,
                  "[METRIC=]PERCENT: the smallest change that counts as a regression or an "
                  "improvement (default: 5)")
      ->allow_extra_args(false);
}

void add_judging_options(CLI::App& parser, JudgingOptions& options) {
  CompareOptions& rules = options.rules;
  add_threshold_option(parser, options);
  parser.add_option("--gate", rules.gates, "Also fail when this metric or category gets worse")
      ->allow_extra_args(false);
  parser.add_option(
      "--noise-floor", options.noise_floor,
      "Percentage of noise to assume for a case with under 3 rounds (default: CPU 5, GPU 1.5)");
  parser.add_flag("--strict", rules.strict, "Exit 3 if any case is inconclusive");
  parser.add_flag("--allow-missing", rules.allow_missing,
                  "Allow the candidate to lack cases, and either run to be unfinished");
  parser.add_flag("--ignore-environment", rules.ignore_environment,
                  "Compare the runs even if their devices or timing methods differ");
  parser.add_option("--top", options.view.top, "Show only the N worst cases")
      ->check(between(0, 1e9));
  parser.add_flag("--all-metrics", options.view.all_metrics,
                  "Also show metrics that did not change");
  parser.add_option("--format", options.format, "Output format")
      ->check(CLI::IsMember({"text", "markdown", "json"}));
}

CompareOptions rules_of(const JudgingOptions& options) {
  CompareOptions rules = options.rules;
  for (const std::string& text : options.thresholds) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos) {
      rules.threshold = fraction_of(text, "--threshold");
    } else {
      rules.thresholds[text.substr(0, equals)] =
          fraction_of(text.substr(equals + 1), "--threshold");
    }
  }
  if (options.noise_floor) rules.noise_floor = fraction_of(*options.noise_floor, "--noise-floor");
  return rules;
}

int print_verdict(const Run& baseline, const Run& candidate, const JudgingOptions& options) {
  const CompareOptions rules = rules_of(options);
  for (const auto& [key, value] : rules.thresholds) check_key(key, baseline, candidate);
  for (const std::string& key : rules.gates) check_key(key, baseline, candidate);

  const Comparison comparison = compare_runs(baseline, candidate, rules);
  const auto render = options.format == "json"       ? comparison_json
                      : options.format == "markdown" ? comparison_markdown
                                                     : comparison_text;
  print(render(comparison, options.view));
  return comparison.exit_status;
}

}  // namespace flbench::cli
