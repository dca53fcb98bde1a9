// SPDX-License-Identifier: Apache-2.0
#include "cli/recording.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <list>

#include "chapters/common/catalog/figures.h"
#include "cli/chapter_option.h"
#include "reports/comparison.h"
#include "reports/export.h"
#include "reports/run_json.h"
#include "runner/extra_rounds.h"
#include "runner/interrupt.h"
#include "runner/run_keeper.h"

namespace flbench::cli {
namespace {

struct Output {
  OutputFile file;
  std::string (*format)(const Run&);
};

std::filesystem::path new_file_in(const std::filesystem::path& folder) {
  std::error_code ignored;  // OutputFile explains
  std::filesystem::create_directories(folder, ignored);
  return folder /
         fmt::format("{:%Y%m%d-%H%M%S}-{}.json", fmt::gmtime(std::time(nullptr)), getpid());
}

/// The run file, if there is one, comes first.
std::vector<Output> open_outputs(const RecordingOptions& options, bool mark_with_shard) {
  const std::vector<std::string> inputs = options.sweep.inputs();
  std::vector<Output> outputs;
  const auto add = [&](const std::optional<std::string>& path, auto format) {
    if (!path) return;
    OutputFile file(*path, inputs);
    if (mark_with_shard && file.is_rewritable())
      file = OutputFile(options.sweep.shard.mark(*path), inputs);
    for (const Output& other : outputs) {
      if (!other.file.is_same_file(file)) continue;
      throw std::invalid_argument(fmt::format("two outputs go to '{}'; name another file", *path));
    }
    outputs.push_back({file, format});
  };
  add(options.out_dir ? new_file_in(*options.out_dir).string() : options.json, run_text);
  add(options.csv, csv_text);
  add(options.google_benchmark_json, google_benchmark_text);
  return outputs;
}

Run finished(const runner::Ledger& ledger) {
  Run run = ledger.run();
  chapters::add_figures(run);
  return run;
}

/// The outputs of a sweep, claimed for as long as it runs.
class Recorder {
 public:
  Recorder(const RecordingOptions& options, bool mark_with_shard)
      : outputs_(open_outputs(options, mark_with_shard)) {
    if ((options.json || options.out_dir) && outputs_[0].file.is_rewritable()) {
      keeper.emplace(outputs_[0].file, options.resume);
      outputs_.erase(outputs_.begin());
    } else if (options.resume) {
      throw std::invalid_argument("--resume needs --json to name a regular file");
    }
    for (const Output& output : outputs_) claims_.emplace_back(output.file);
  }

  /// An unfinished run replaces no earlier file, and one output that fails does not cost the
  /// others. Returns whether all were written.
  bool publish(const Run& run, const std::string& report) {
    bool all_written = true;
    std::vector<std::string> messages;
    const auto attempt = [&](const OutputFile& file, const std::function<bool()>& write) {
      try {
        const bool is_written = write();
        all_written &= is_written;
        if (!file.is_rewritable()) return;
        messages.push_back(
            fmt::format("{} {}", is_written ? "wrote" : "kept the earlier", file.path().string()));
      } catch (const std::invalid_argument& error) {
        messages.emplace_back(error.what());
        all_written = false;
      }
    };
    if (keeper) attempt(keeper->file(), [&] { return keeper->finish(run); });
    for (const Output& output : outputs_) {
      attempt(output.file, [&] {
        if (!run.is_complete() && output.file.has_content()) return false;
        output.file.write(output.format(run));
        return true;
      });
    }
    const auto is_stdout = [](const Output& output) { return output.file.is_standard_output(); };
    if (std::ranges::any_of(outputs_, is_stdout)) {
      std::fputs(report.c_str(), stderr);
    } else {
      print(report);
    }
    for (const std::string& message : messages) log(message);
    return all_written;
  }

  std::optional<runner::RunKeeper> keeper;  ///< Of the run file, if it is a regular one.

 private:
  std::vector<Output> outputs_;
  std::list<FileClaim> claims_;
};

void run_with_extra_rounds(runner::Sweep& sweep, const runner::SweepOptions& options,
                           const std::function<void()>& checkpoint) {
  runner::ExtraTime time(options);
  sweep.run(checkpoint);
  if (sweep.has_measured()) time.start();
  const auto has_time = [&] { return time.is_left(); };
  while (has_time() &&
         sweep.run_extra_round(runner::noisy_cases(sweep.ledger().run()), has_time, checkpoint)) {
  }
}

std::string shard_line(runner::Sweep& sweep, const runner::Shard& shard) {
  if (shard.count == 1) return "";
  return fmt::format("This is shard {} alone: {} of {} cases. --shard 0/1 runs them all.\n",
                     shard.text(), sweep.plan().size(), sweep.case_count());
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
  Recorder recorder(options, launched.has_value());
  std::optional<runner::RunKeeper>& keeper = recorder.keeper;

  runner::catch_interrupts();
  runner::Sweep sweep(options.sweep);
  if (auto earlier = keeper ? keeper->take_earlier() : std::nullopt)
    sweep.resume(*std::move(earlier));
  const auto publish = [&](const Run& run) {
    return recorder.publish(run, report(run) + shard_line(sweep, options.sweep.shard));
  };
  try {
    run_with_extra_rounds(sweep, options.sweep, [&] {
      if (keeper) keeper->checkpoint(sweep.ledger());
    });
  } catch (...) {
    if (sweep.ledger().empty()) throw;
    publish(finished(sweep.ledger()));
    if (keeper) {
      log(fmt::format("stopped early; go on with --json {} --resume",
                      options.json.value_or(keeper->file().path())));
    }
    throw;
  }
  const Run run = finished(sweep.ledger());
  const bool is_written = publish(run);
  if (!run.is_complete()) {
    log(
        fmt::format("warning: the run is unfinished, since {} cases of an earlier command lack "
                    "rounds; repeat that command with --resume",
                    run.extra.at(OUTSTANDING).size()));
  }
  if (!is_written) return EXIT_BAD_INPUT;
  return std::ranges::any_of(run.results, is_failure, &Result::status) ? EXIT_REGRESSION
                                                                       : EXIT_FINE;
}

}  // namespace flbench::cli
