// SPDX-License-Identifier: Apache-2.0
#include "cli/chapter_option.h"
#include "cli/judging.h"
#include "cli/recording.h"
#include "reports/chapters/figures.h"
#include "reports/comparison/kernel_verdict.h"
#include "reports/tables/run_table.h"

namespace flbench::cli {

Command add_run(CLI::App& app) {
  const auto options = std::make_shared<RecordingOptions>();
  const auto judging = std::make_shared<JudgingOptions>();
  CLI::App* parser = app.add_subcommand("run", "Verify each variant, then time it");
  add_recording_options(*parser, *options);
  parser->add_option("--gbench-json", options->google_benchmark_json,
                     "Write the results here in Google Benchmark's format");
  add_timing_options(*parser, options->sweep);
  add_extra_time_option(*parser, options->sweep);
  add_threshold_option(*parser, *judging);
  return {parser, [options, judging] {
            const CompareOptions rules = rules_of(*judging);
            int of_kernels = EXIT_FINE;
            const int status = record_sweep(*options, [&](const Run& run) {
              const KernelVerdict verdict = judge_kernels(run, rules);
              of_kernels = verdict.exit_status;
              return timing_report(run) + chapters::figure_report(run, chapter_catalog()) +
                     workload_ranking(run) + verdict.text;
            });
            return status == EXIT_FINE ? of_kernels : status;
          }};
}

}  // namespace flbench::cli
