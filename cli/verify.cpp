// SPDX-License-Identifier: Apache-2.0
#include "cli/recording.h"
#include "reports/tables/run_table.h"

namespace flbench::cli {

Command add_verify(CLI::App& app) {
  const auto options = std::make_shared<RecordingOptions>();
  options->sweep.rounds = 1;
  options->sweep.selection.timers = {std::string(NO_TIMER)};
  CLI::App* parser = app.add_subcommand(
      "verify", "Check kernels against an fp64 reference on the standard and edge cases");
  add_recording_options(*parser, *options);
  const auto choose = [options](const std::string& cases) {
    protocol::Selection& selection = options->sweep.selection;
    selection.only = cases == "standard" ? "standard" : "edge";
    if (cases == "small") selection.max_elements = protocol::MAX_SMALL_ELEMENTS;
  };
  CLI::Option* cases = parser->add_option_function<std::string>(
      "--cases", choose, "Verify only the standard cases, the edge cases, or the small edge cases");
  cases->check(CLI::IsMember({"standard", "edge", "small"}));
  for (const char* name : {"--shape", "--layout", "--param", "--workload", "--problem"})
    cases->excludes(name);
  return {parser, [options] { return record_sweep(*options, verification_report); }};
}

}  // namespace flbench::cli
