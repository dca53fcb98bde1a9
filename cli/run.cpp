// SPDX-License-Identifier: Apache-2.0
#include "cli/recording.h"
#include "reports/run_table.h"

namespace flbench::cli {

Command add_run(CLI::App& app) {
  const auto options = std::make_shared<RecordingOptions>();
  runner::SweepOptions& sweep = options->sweep;
  protocol::Settings& settings = sweep.settings;
  CLI::App* parser = app.add_subcommand("run", "Verify each variant, then time it");
  add_recording_options(*parser, *options);
  parser->add_option("--gbench-json", options->google_benchmark_json,
                     "Write the results here in Google Benchmark's format");
  parser->add_option("--timer", sweep.selection.timers, "Several may be given (default: cold)")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->check(CLI::IsMember({"cold", "hot", "wall"}));
  parser->add_option("--rounds", sweep.rounds, "Worker processes that each case is timed in")
      ->check(between(1, 1000))
      ->capture_default_str();
  parser->add_option("--warmup", settings.warmup, "Calls before sampling; at least 5 are made")
      ->check(between(0, 1e6));
  parser->add_option("--budget", settings.budget_seconds, "Seconds to sample a variant in a round")
      ->check(between(0, 1e6))
      ->capture_default_str();
  parser
      ->add_option("--precision", settings.precision_pct,
                   "Stop sampling sooner once the median is known to this percentage")
      ->check(between(0, 100))
      ->capture_default_str();
  parser
      ->add_option("--peak-gbps", settings.peak_gbps,
                   "The memory's theoretical peak; a time that implies more is invalid")
      ->check(between(1e-3, 1e9));
  return {parser, [options] { return record_sweep(*options, timing_report); }};
}

}  // namespace flbench::cli
