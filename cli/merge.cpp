// SPDX-License-Identifier: Apache-2.0
#include "reports/run/merge.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "reports/import/load.h"
#include "reports/run/run_json.h"
#include "reports/sets/export_choice.h"
#include "reports/sets/exports.h"
#include "reports/sets/summary.h"
#include "support/output_file.h"

namespace flbench::cli {
namespace {

struct MergeOptions {
  std::vector<std::string> inputs;
  std::optional<std::string> output;
  std::optional<std::string> traces;
  std::optional<std::string> eval_results;
  std::optional<std::string> baseline_times;
  std::optional<std::string> timer;
  std::optional<int> level;

  bool has_export() const { return traces || eval_results || baseline_times; }
};

struct MergeOutput {
  OutputFile file;
  std::string (*format)(const Run&);
  std::string text;
};

std::vector<MergeOutput> open_merge_outputs(const MergeOptions& options) {
  if ((options.timer || options.level) && !options.has_export()) {
    throw std::invalid_argument(
        "--timer and --level choose what is exported; add --traces, --eval-results or "
        "--baseline-times");
  }
  std::vector<MergeOutput> outputs;
  const auto add = [&](const std::optional<std::string>& path, auto format) {
    if (!path) return;
    const OutputFile file(*path, options.inputs);
    for (const MergeOutput& other : outputs) {
      if (!other.file.is_same_file(file)) continue;
      throw std::invalid_argument(fmt::format("two outputs go to '{}'; name another file", *path));
    }
    outputs.push_back({file, format});
  };
  add(options.has_export() ? options.output : options.output.value_or("-"), run_text);
  add(options.traces, traces_text);
  add(options.eval_results, eval_results_text);
  add(options.baseline_times, baseline_times_text);
  return outputs;
}

int merge(const MergeOptions& options) {
  std::vector<MergeOutput> outputs = open_merge_outputs(options);
  std::vector<NamedRun> runs;
  runs.reserve(options.inputs.size());
  for (const std::string& path : options.inputs)
    runs.push_back({path, load_run(path, Formats::Own)});
  Merged merged = merge_runs(std::move(runs));
  const size_t result_count = merged.run.results.size();

  // Every text is made before any is written, so a format that is refused changes no file.
  if (outputs[0].format == run_text) outputs[0].text = run_text(merged.run);
  if (options.timer) sets::prefer_timer(merged.run, *options.timer);
  if (options.level) sets::keep_level(merged.run, *options.level);
  for (MergeOutput& output : outputs) {
    if (output.format != run_text) output.text = output.format(merged.run);
  }
  for (const MergeOutput& output : outputs) output.file.write(output.text);

  const std::string report = set_report(merged.run);
  if (std::ranges::all_of(outputs, &OutputFile::is_rewritable, &MergeOutput::file)) {
    print(report);
  } else {
    std::fputs(report.c_str(), stderr);
  }
  for (const std::string& warning : merged.warnings) log("warning: " + warning);
  for (const MergeOutput& output : outputs) {
    if (!output.file.is_rewritable()) continue;
    const std::string path = output.file.path();
    log(output.format == run_text ? fmt::format("wrote {} results to {}", result_count, path)
                                  : "wrote " + path);
  }
  return 0;
}

}  // namespace

Command add_merge(CLI::App& app) {
  const auto options = std::make_shared<MergeOptions>();
  CLI::App* parser =
      app.add_subcommand("merge", "Merge the run files of several shards or machines");
  parser->add_option("runs", options->inputs, "The run files to merge")->required();
  parser->add_option(
      "-o,--output,--json", options->output,
      "Write the merged run file here (default: standard output, unless there is an export)");
  parser->add_option("--traces", options->traces,
                     "Export the traces of SOL-ExecBench or FlashInfer-Bench problems here");
  parser->add_option("--eval-results", options->eval_results,
                     "Export KernelBench's eval_results.json here");
  parser->add_option("--baseline-times", options->baseline_times,
                     "Export stock's times here, as KernelBench's baseline");
  parser->add_option("--timer", options->timer, "Export this timer's times (default: the first)");
  parser
      ->add_option("--level", options->level,
                   "Export this KernelBench level; a problem of unknown level is given it")
      ->check(between(0, 1000));
  return {parser, [options] { return merge(*options); }};
}

}  // namespace flbench::cli
