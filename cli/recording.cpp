// SPDX-License-Identifier: Apache-2.0
#include "cli/recording.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <list>

#include "cli/chapter_option.h"
#include "reports/chapters/figures.h"
#include "reports/comparison/comparison.h"
#include "reports/run/run_json.h"
#include "reports/sets/exports.h"
#include "reports/sets/summary.h"
#include "reports/tables/export.h"
#include "runner/processes/interrupt.h"
#include "runner/sweep/checkpointer.h"
#include "runner/sweep/extra_rounds.h"

namespace flbench::cli {
namespace {

struct Output {
  OutputFile file;
  std::string (*format)(const Run&);
};

std::filesystem::path new_file_in(const std::filesystem::path& folder) {
  std::error_code ignored;  // OutputFile reports any failure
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
  add(options.traces, traces_text);
  add(options.eval_results, eval_results_text);
  add(options.baseline_times, baseline_times_text);
  return outputs;
}

Run finished(const runner::ResultStore& store) {
  Run run = store.run();
  chapters::add_figures(run, chapter_catalog());
  return run;
}

/// The outputs of a sweep, locked for as long as it runs.
class Recorder {
 public:
  Recorder(const RecordingOptions& options, bool mark_with_shard)
      : outputs_(open_outputs(options, mark_with_shard)) {
    if ((options.json || options.out_dir) && outputs_[0].file.is_rewritable()) {
      checkpointer.emplace(outputs_[0].file, options.resume);
      outputs_.erase(outputs_.begin());
    } else if (options.resume) {
      throw std::invalid_argument("--resume needs --json to name a regular file");
    }
    for (const Output& output : outputs_) locks_.emplace_back(output.file);
  }

  /// For files that only the worker can list, such as those of a folder of solutions.
  void require_apart_from(const std::vector<std::string>& inputs) const {
    if (checkpointer) std::ignore = OutputFile(checkpointer->file().path(), inputs);
    for (const Output& output : outputs_) {
      if (output.file.is_rewritable()) std::ignore = OutputFile(output.file.path(), inputs);
    }
  }

  /// Throws std::invalid_argument if an output's format cannot hold such a run.
  void try_formats(const Run& run) const {
    for (const Output& output : outputs_) output.format(run);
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
    if (checkpointer) attempt(checkpointer->file(), [&] { return checkpointer->finish(run); });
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

  std::optional<runner::Checkpointer> checkpointer;  ///< Of the run file, if it is a regular one.

 private:
  std::vector<Output> outputs_;
  std::list<FileLock> locks_;
};

void run_with_extra_rounds(runner::Sweep& sweep, const runner::SweepOptions& options,
                           const std::function<void()>& checkpoint) {
  runner::ExtraTime time(options);
  sweep.run(checkpoint);
  if (sweep.has_measured()) time.start();
  const auto has_time = [&] { return time.is_left(); };
  while (has_time() &&
         sweep.run_extra_round(runner::noisy_cases(sweep.store().run()), has_time, checkpoint)) {
  }
}

void build_solutions(runner::Sweep& sweep) {
  std::set<std::string> problems;
  for (const runner::Planned& planned : sweep.plan()) problems.insert(planned.of.benchmark);
  sweep.slot().build_solutions(problems);
}

/// A run with no results but these problems' names and numbers, by which an export can refuse them
/// before they are measured.
Run outline(runner::Sweep& sweep) {
  const Json problems = sweep.slot().worker().start_reply().value("problems", Json::object());
  Run run{sweep.slot().environment()};
  for (const runner::Planned& planned : sweep.plan()) {
    if (!problems.contains(planned.of.benchmark)) continue;
    Result& stock = run.results.emplace_back(Result{planned.of, "stock", Status::Skipped});
    stock.extra["problem"] = problems[planned.of.benchmark];
  }
  return run;
}

std::string shard_line(runner::Sweep& sweep, const runner::Shard& shard) {
  if (shard.count == 1) return "";
  return fmt::format("This is shard {} alone: {} of {} cases. --shard 0/1 runs them all.\n",
                     shard.text(), sweep.plan().size(), sweep.case_count());
}

/// The user's own variants that declined every case. A chapter's may be for another platform.
std::vector<const Result*> never_verified(const Run& run, runner::WorkerSlot& slot) {
  const protocol::Settings& settings = slot.settings();
  std::map<std::string, const Result*> first_skips;
  std::set<std::string> judged;
  for (const Result& result : run.results) {
    const std::string& name = result.variant;
    const bool is_of_plugin = !settings.plugins.empty() && name != "stock" &&
                              chapter_catalog().find(result.of.benchmark) == nullptr &&
                              std::ranges::count(settings.peers, name) == 0;
    const bool is_solution = !settings.problems.path.empty() && name != "stock";
    if (result.status != Status::Skipped) {
      judged.insert(name);
    } else if (is_of_plugin || is_solution || std::ranges::count(slot.kernels(), name) > 0) {
      first_skips.try_emplace(name, &result);
    }
  }
  std::vector<const Result*> all;
  for (const auto& [name, result] : first_skips) {
    if (!judged.contains(name)) all.push_back(result);
  }
  return all;
}

}  // namespace

void add_recording_options(CLI::App& parser, RecordingOptions& options) {
  add_sweep_options(parser, options.sweep);
  add_chapter_option(parser, options.sweep.settings, options.sweep.selection.benchmarks);
  add_kernel_options(parser, options.sweep);
  add_workload_option(parser, options.sweep);
  add_problem_options(parser, options.sweep);
  CLI::Option* json =
      parser.add_option("--json", options.json, "Write the run file here; - is standard output");
  parser
      .add_option("--out-dir", options.out_dir,
                  "Write the run file in this folder, under a new name")
      ->excludes(json);
  parser.add_option("--csv", options.csv, "Write the results here as CSV");
  parser
      .add_option("--traces", options.traces,
                  "Write the results here as SOL-ExecBench's or flashinfer-bench's traces")
      ->needs("--problem");
  parser
      .add_option("--eval-results", options.eval_results,
                  "Write the results here as KernelBench's eval_results.json")
      ->needs("--problem");
  parser
      .add_option("--baseline-times", options.baseline_times,
                  "Write the references' times here as KernelBench's baseline file")
      ->needs("--problem");
  parser.add_flag("--resume", options.resume, "Resume the run in the --json file, if that exists")
      ->needs(json);
  parser.add_option(
      "--shard", options.shard,
      "Run shard I/N: every Nth case from case I (default: the rank from torchrun or srun)");
}

int record_sweep(RecordingOptions options, const std::function<std::string(const Run&)>& report) {
  const auto launched = options.shard ? std::nullopt : runner::Shard::from_launcher();
  options.sweep.shard =
      options.shard ? runner::Shard::parse(*options.shard) : launched.value_or(runner::Shard());
  // A launcher gives every rank the same command line, and so the same file names.
  Recorder recorder(options, launched.has_value());
  std::optional<runner::Checkpointer>& checkpointer = recorder.checkpointer;

  runner::catch_interrupts();
  runner::Sweep sweep(options.sweep);
  recorder.require_apart_from(sweep.slot().code().paths());
  if (const Run planned = outline(sweep); !planned.results.empty()) recorder.try_formats(planned);
  if (auto earlier = checkpointer ? checkpointer->take_earlier() : std::nullopt)
    sweep.resume(*std::move(earlier));
  build_solutions(sweep);
  const auto publish = [&](const Run& run) {
    return recorder.publish(run,
                            report(run) + set_report(run) + shard_line(sweep, options.sweep.shard));
  };
  try {
    run_with_extra_rounds(sweep, options.sweep, [&] {
      if (checkpointer) checkpointer->checkpoint(sweep.store());
    });
  } catch (...) {
    if (sweep.store().empty()) throw;
    publish(finished(sweep.store()));
    if (checkpointer) {
      log(fmt::format("stopped early; continue with --json {} --resume",
                      options.json.value_or(checkpointer->file().path())));
    }
    throw;
  }
  const Run run = finished(sweep.store());
  const bool is_written = publish(run);
  if (!run.is_complete()) {
    log(
        fmt::format("warning: the run is unfinished, since {} cases of an earlier command lack "
                    "rounds; repeat that command with --resume",
                    run.extra.at(OUTSTANDING).size()));
  }
  if (!is_written) return EXIT_BAD_INPUT;
  bool has_failure = std::ranges::any_of(run.results, is_failure, &Result::status);
  if (options.sweep.shard.count > 1) return has_failure ? EXIT_REGRESSION : EXIT_FINE;
  for (const Result* skip : never_verified(run, sweep.slot())) {
    log(fmt::format("{} was verified on no case, and so fails: {}", skip->variant, skip->reason));
    has_failure = true;
  }
  return has_failure ? EXIT_REGRESSION : EXIT_FINE;
}

}  // namespace flbench::cli
