// SPDX-License-Identifier: Apache-2.0
#include "reports/run/merge.h"

#include <fmt/format.h>

#include "cli/commands.h"
#include "reports/import/load.h"
#include "reports/run/run_json.h"
#include "support/output_file.h"

namespace flbench::cli {
namespace {

struct MergeOptions {
  std::vector<std::string> inputs;
  std::string output = "-";
};

int merge(const MergeOptions& options) {
  const OutputFile output(options.output, options.inputs);
  std::vector<NamedRun> runs;
  runs.reserve(options.inputs.size());
  for (const std::string& path : options.inputs)
    runs.push_back({path, load_run(path, Formats::Own)});
  const Merged merged = merge_runs(std::move(runs));
  output.write(run_text(merged.run));
  for (const std::string& warning : merged.warnings) log("warning: " + warning);
  if (output.is_rewritable()) {
    log(fmt::format("wrote {} results to {}", merged.run.results.size(), options.output));
  }
  return 0;
}

}  // namespace

Command add_merge(CLI::App& app) {
  const auto options = std::make_shared<MergeOptions>();
  CLI::App* parser =
      app.add_subcommand("merge", "Merge the run files of several shards or machines");
  parser->add_option("runs", options->inputs, "The run files to merge")->required();
  parser->add_option("-o,--output,--json", options->output,
                     "Write the merged run file here (default: standard output)");
  return {parser, [options] { return merge(*options); }};
}

}  // namespace flbench::cli
