// SPDX-License-Identifier: Apache-2.0
#include <future>

#include "cli/judging.h"
#include "reports/import/load.h"

namespace flbench::cli {
namespace {

struct CompareRunsOptions {
  std::vector<std::string> files;
  std::optional<std::string> baseline;
  std::optional<std::string> candidate;
  JudgingOptions judging;
};

int compare(const CompareRunsOptions& options) {
  std::vector<std::string> files = options.files;
  if (options.baseline) files.insert(files.begin(), *options.baseline);
  if (options.candidate) files.push_back(*options.candidate);
  if (files.size() != 2) {
    throw std::invalid_argument("give two files: flbench compare-runs BASELINE CANDIDATE");
  }
  rules_of(options.judging);  // a bad flag is refused before large files are read
  auto loading = std::async(std::launch::async, [&] { return load_run(files[1]); });
  // Never freed: for large runs that takes seconds, and the process is about to end.
  static const Run& baseline = *new Run(load_run(files[0]));
  static const Run& candidate = *new Run(loading.get());
  return print_verdict(baseline, candidate, options.judging);
}

}  // namespace

Command add_compare_runs(CLI::App& app) {
  const auto options = std::make_shared<CompareRunsOptions>();
  CLI::App* parser = app.add_subcommand(
      "compare-runs", "Compare a candidate run with a baseline, and fail on a regression");
  parser->add_option("files", options->files,
                     "BASELINE CANDIDATE: JSON from flbench, Google Benchmark or NVBench, or a "
                     "benchmark_test_results.json");
  parser->add_option("--baseline", options->baseline,
                     "The baseline's file, in place of the first argument");
  parser->add_option("--candidate", options->candidate,
                     "The candidate's file, in place of the second argument");
  add_judging_options(*parser, options->judging);
  return {parser, [options] { return compare(*options); }};
}

}  // namespace flbench::cli
