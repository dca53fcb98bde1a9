// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include <future>

#include "cli/commands.h"
#include "reports/comparison_output.h"
#include "reports/load.h"

namespace flbench::cli {
namespace {

struct CompareRunsOptions {
  std::vector<std::string> files;
  std::optional<std::string> baseline;
  std::optional<std::string> candidate;
  std::vector<std::string> thresholds;
  std::optional<std::string> noise_floor;
  std::string format = "text";
  CompareOptions rules;
  ComparisonView view;
};

double fraction_of(std::string percent, const char* flag) {
  if (percent.ends_with('%')) percent.pop_back();
  if (!between(0, 1e6)(percent).empty()) {
    throw std::invalid_argument(
        fmt::format("cannot read {} '{}'; give a percentage, such as 5", flag, percent));
  }
  return std::strtod(percent.c_str(), nullptr) / 100;
}

CompareOptions rules_of(const CompareRunsOptions& options) {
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

int compare(const CompareRunsOptions& options) {
  std::vector<std::string> files = options.files;
  if (options.baseline) files.insert(files.begin(), *options.baseline);
  if (options.candidate) files.push_back(*options.candidate);
  if (files.size() != 2) {
    throw std::invalid_argument("give two files: flbench compare-runs BASELINE CANDIDATE");
  }
  const CompareOptions rules = rules_of(options);
  auto loading = std::async(std::launch::async, [&] { return load_run(files[1]); });
  // Never freed: for large runs that takes seconds, and the process is about to end.
  static const Run& baseline = *new Run(load_run(files[0]));
  static const Run& candidate = *new Run(loading.get());
  for (const auto& [key, value] : rules.thresholds) check_key(key, baseline, candidate);
  for (const std::string& key : rules.gates) check_key(key, baseline, candidate);

  const Comparison comparison = compare_runs(baseline, candidate, rules);
  const auto render = options.format == "json"       ? comparison_json
                      : options.format == "markdown" ? comparison_markdown
                                                     : comparison_text;
  print(render(comparison, options.view));
  return comparison.exit_status;
}

}  // namespace

Command add_compare_runs(CLI::App& app) {
  const auto options = std::make_shared<CompareRunsOptions>();
  CompareOptions& rules = options->rules;
  CLI::App* parser = app.add_subcommand("compare-runs", "Judge a candidate run against a baseline");
  parser->add_option("files", options->files,
                     "BASELINE CANDIDATE: from flbench, Google Benchmark or NVBench, or a "
                     "benchmark_test_results.json");
  parser->add_option("--baseline", options->baseline, "The first file, by name");
  parser->add_option("--candidate", options->candidate, "The second file, by name");
  parser
      ->add_option("--threshold", options->thresholds,
                   "[METRIC=]PERCENT: the least change that matters (default: 5)")
      ->allow_extra_args(false);
  parser->add_option("--gate", rules.gates, "Also fail when this metric or category gets worse")
      ->allow_extra_args(false);
  parser->add_option("--noise-floor", options->noise_floor,
                     "PERCENT of noise to assume with under 3 rounds (default: CPU 5, GPU 1.5)");
  parser->add_flag("--strict", rules.strict, "Exit 3 if any case is inconclusive");
  parser->add_flag("--allow-missing", rules.allow_missing, "The candidate may lack cases");
  parser->add_flag("--ignore-environment", rules.ignore_environment, "The devices may differ");
  parser->add_option("--top", options->view.top, "Show only the N worst cases")
      ->check(between(0, 1e9));
  parser->add_flag("--all-metrics", options->view.all_metrics, "Also show metrics that held still");
  parser->add_option("--format", options->format)
      ->check(CLI::IsMember({"text", "markdown", "json"}));
  return {parser, [options] { return compare(*options); }};
}

}  // namespace flbench::cli
