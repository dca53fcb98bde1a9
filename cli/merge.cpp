// SPDX-License-Identifier: Apache-2.0
#include "reports/merge.h"

#include <fmt/format.h>

#include "cli/commands.h"
#include "reports/load.h"
#include "reports/run_json.h"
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
  CLI::App* parser = app.add_subcommand("merge", "Join the run files of shards or of machines");
  parser->add_option("runs", options->inputs, "Run files")->required();
  parser->add_option("-o,--output,--json", options->output, "Default: standard output");
  return {parser, [options] { return merge(*options); }};
}

}  // namespace flbench::cli
