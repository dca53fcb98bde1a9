// SPDX-License-Identifier: Apache-2.0
#include "cli/recording.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include "chapters/common/catalog/figures.h"
#include "cli/chapter_option.h"
#include "reports/comparison.h"
#include "reports/export.h"
#include "reports/load.h"
#include "reports/run_json.h"
#include "runner/interrupt.h"
#include "support/output_file.h"

namespace flbench::cli {
namespace {

struct Output {
  OutputFile file;
  std::string (*format)(const Run&);
};

std::string run_file_text(const Run& run) {
  return run_text(run);
}

std::filesystem::path new_file_in(const std::filesystem::path& folder) {
  std::error_code ignored;  // OutputFile explains
  std::filesystem::create_directories(folder, ignored);
  return folder /
         fmt::format("{:%Y%m%d-%H%M%S}-{}.json", fmt::gmtime(std::time(nullptr)), getpid());
}

/// The run file, if there is one, comes first.
std::vector<Output> open_outputs(const RecordingOptions& options, bool mark_with_shard) {
  std::vector<Output> outputs;
  const auto add = [&](const std::optional<std::string>& path, auto format) {
    if (!path) return;
    OutputFile file(*path);
    if (mark_with_shard && file.is_rewritable()) file = OutputFile(options.sweep.shard.mark(*path));
    for (const Output& other : outputs) {
      if (!other.file.is_same_file(file)) continue;
      throw std::invalid_argument(fmt::format("two outputs go to '{}'; name another file", *path));
    }
    outputs.push_back({file, format});
  };
  add(options.out_dir ? new_file_in(*options.out_dir).string() : options.json, run_file_text);
  add(options.csv, csv_text);
  add(options.google_benchmark_json, google_benchmark_text);
  return outputs;
}

Run finished(const runner::Ledger& ledger) {
  Run run = ledger.run();
  chapters::add_figures(run);
  return run;
}

/// One output that fails does not cost the others. Returns whether all were written.
bool publish(const Run& run, const std::vector<Output>& outputs, const std::string& report) {
  const auto is_stdout = [](const Output& output) { return output.file.is_standard_output(); };
  bool all_written = true;
  std::vector<std::string> messages;
  for (const auto& [file, format] : outputs) {
    try {
      file.write(format(run));
      if (file.is_rewritable()) messages.push_back("wrote " + file.path().string());
    } catch (const std::invalid_argument& error) {
      messages.emplace_back(error.what());
      all_written = false;
    }
  }
  if (std::ranges::any_of(outputs, is_stdout)) {
    std::fputs(report.c_str(), stderr);
  } else {
    print(report);
  }
  for (const std::string& message : messages) log(message);
  return all_written;
}

}  // namespace

void add_recording_options(CLI::App& parser, RecordingOptions& options) {
  add_sweep_options(parser, options.sweep);
  add_chapter_option(parser, options.sweep.settings, options.sweep.selection.benchmarks);
  add_kernel_options(parser, options.sweep);
  add_workload_option(parser, options.sweep);
  CLI::Option* json =
      parser.add_option("--json", options.json, "Write the run file here; - is standard output");
  parser.add_option("--out-dir", options.out_dir, "Or in this folder, under a new name")
      ->excludes(json);
  parser.add_option("--csv", options.csv, "Write a table of the results here");
  parser.add_flag("--resume", options.resume, "Go on from the --json file, if it exists")
      ->needs(json);
  parser.add_option("--shard", options.shard,
                    "I/N: take every Nth case from the Ith (default: from torchrun or srun)");
}

int record_sweep(RecordingOptions options, const std::function<std::string(const Run&)>& report) {
  const auto launched = options.shard ? std::nullopt : runner::Shard::from_launcher();
  options.sweep.shard =
      options.shard ? runner::Shard::parse(*options.shard) : launched.value_or(runner::Shard());
  // A launcher gives every rank the same command line, and so the same file names.
  const std::vector<Output> outputs = open_outputs(options, launched.has_value());
  const bool has_run_file = (options.json || options.out_dir) && outputs[0].file.is_rewritable();
  if (options.resume && !has_run_file) {
    throw std::invalid_argument("--resume needs --json to name a regular file");
  }
  std::optional<Run> earlier;
  if (options.resume && std::filesystem::exists(outputs[0].file.path())) {
    earlier = load_run(outputs[0].file.path(), Formats::Own);
  }

  runner::catch_interrupts();
  runner::Sweep sweep(std::move(options.sweep));
  runner::Ledger& ledger = sweep.ledger();
  if (earlier) ledger.resume(*std::move(earlier));
  try {
    sweep.run([&] {
      if (has_run_file) outputs[0].file.write(ledger.text());
    });
  } catch (...) {
    if (ledger.empty()) throw;
    const Run run = finished(ledger);
    if (publish(run, outputs, report(run)) && has_run_file) {
      log(fmt::format("stopped early; go on with --json {} --resume",
                      options.json.value_or(outputs[0].file.path())));
    }
    throw;
  }
  const Run run = finished(ledger);
  if (!publish(run, outputs, report(run))) return EXIT_BAD_INPUT;
  return std::ranges::any_of(run.results, is_failure, &Result::status) ? EXIT_REGRESSION
                                                                       : EXIT_FINE;
}

}  // namespace flbench::cli
