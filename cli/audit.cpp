// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include "cli/chapter_option.h"
#include "cli/commands.h"
#include "reports/comparison/comparison.h"
#include "runner/compile/user_files.h"
#include "support/text.h"

namespace flbench::cli {
namespace {

std::vector<std::string> findings_of(const std::string& benchmark,
                                     const runner::SweepOptions& options) {
  try {
    const Json request = {{"task", "audit"}, {"benchmark", benchmark}};
    return runner::Worker(options.settings).ask(request, options.timeout_seconds).at("findings");
  } catch (const runner::WorkerLost& lost) {
    return {fmt::format("{}: {}", lost.variant.empty() ? "set-up" : lost.variant, lost.what())};
  }
}

int audit(runner::SweepOptions options) {
  options.settings = runner::with_libraries(options.settings);
  std::vector<std::string> names = options.selection.benchmarks;
  if (names.empty()) {
    const Json reply =
        runner::Worker(options.settings).ask({{"task", "list"}}, runner::START_TIMEOUT_SECONDS);
    for (const Json& benchmark : reply.at("benchmarks")) names.push_back(benchmark.at("name"));
  }
  size_t total = 0;
  for (const std::string& name : names) {
    for (const std::string& finding : findings_of(name, options)) {
      print(text::printable(fmt::format("{}: {}", name, finding)) + "\n");
      ++total;
    }
  }
  print(fmt::format("benchmarks audited: {}; findings: {}\n", names.size(), total));
  return total == 0 ? EXIT_FINE : EXIT_REGRESSION;
}

}  // namespace

Command add_audit(CLI::App& app) {
  const auto options = std::make_shared<runner::SweepOptions>();
  CLI::App* parser = app.add_subcommand(
      "audit", "Check each benchmark's warmup, metrics, pair of variants and result check");
  parser->add_option("benchmarks", options->selection.benchmarks,
                     "Benchmarks to audit (default: all)");
  parser
      ->add_option("--timeout", options->timeout_seconds,
                   "Time limit for one benchmark, in seconds")
      ->check(between(0.1, 1e7));
  add_worker_options(*parser, options->settings);
  add_chapter_option(*parser, options->settings, options->selection.benchmarks);
  return {parser, [options] { return audit(*options); }};
}

}  // namespace flbench::cli
