// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include "cli/commands.h"
#include "reports/comparison/comparison.h"
#include "reports/run/run_json.h"
#include "reports/tables/table.h"
#include "runner/processes/interrupt.h"
#include "runner/sweep/checkpointer.h"
#include "runner/sweep/tuning.h"
#include "support/digest.h"

namespace flbench::cli {
namespace {

struct TuneOptions {
  runner::SweepOptions sweep;
  std::string table = own_tuning_table();
  std::optional<std::string> json;
  bool resume = false;
};

std::string winners_text(const std::vector<TuningEntry>& entries) {
  Table table{{{"op"},
               {"dtype"},
               {"bucket"},
               {"shape"},
               {"winner"},
               {"us", Table::Right},
               {"vs stock", Table::Right}}};
  for (const TuningEntry& entry : entries) {
    table.rows.push_back(
        {entry.key.op, entry.key.dtype, entry.key.bucket, entry.shape, entry.variant,
         figure(entry.us),
         entry.stock_us > 0 ? fmt::format("{:.2f}x", entry.stock_us / entry.us) : ""});
  }
  return entries.empty() ? "" : entries[0].card + "\n" + table.text();
}

/// Beside the table, under a name that only a command with the same cases shares.
std::filesystem::path unfinished_run_of(const TuneOptions& options, runner::Sweep& sweep) {
  Json cases = {sweep.slot().environment().value("device", ""), options.sweep.settings.gpu};
  for (const runner::Planned& planned : sweep.plan()) cases.push_back(to_json(planned.of));
  return fmt::format("{}.{}.run", options.table, digest(dump(cases)));
}

int tune(const TuneOptions& options) {
  if (!options.sweep.selection.variants.empty() || options.sweep.selection.timers.size() > 1) {
    throw std::invalid_argument(
        "tune times every candidate with one timer; leave out --variant, and any second --timer");
  }
  update_tuning_table(options.table, {});
  std::optional<OutputFile> run_file;
  if (options.json) run_file.emplace(*options.json, options.sweep.inputs());
  if (run_file && run_file->is_same_file(OutputFile(options.table))) {
    throw std::invalid_argument("--json names the tuning table; give another file");
  }
  const bool keeps_run_file = run_file && run_file->is_rewritable();
  runner::catch_interrupts();
  runner::Sweep sweep(options.sweep);
  const runner::Autotuner autotuner(sweep);
  runner::Checkpointer checkpointer(
      keeps_run_file ? *run_file : OutputFile(unfinished_run_of(options, sweep)), options.resume);
  if (auto earlier = checkpointer.take_earlier()) sweep.resume(*std::move(earlier));
  try {
    sweep.run([&] { checkpointer.checkpoint(sweep.store()); });
  } catch (...) {
    if (sweep.store().empty()) throw;
    checkpointer.finish(sweep.store().run());
    const std::vector<TuningEntry> finished = autotuner.winners(sweep.store());
    update_tuning_table(options.table, finished);
    log(fmt::format("stopped early, with {} entries written to {}; continue with --resume",
                    finished.size(), options.table));
    throw;
  }
  const Run run = sweep.store().run();
  const std::vector<TuningEntry> entries = autotuner.winners(sweep.store());
  update_tuning_table(options.table, entries);
  keeps_run_file ? void(checkpointer.finish(run)) : checkpointer.discard();
  if (run_file && !keeps_run_file) run_file->write(run_text(run));
  const std::string text = winners_text(entries);
  run_file && run_file->is_standard_output() ? void(std::fputs(text.c_str(), stderr)) : print(text);
  int status = EXIT_FINE;
  for (const Result& result : run.results) {
    if (result.is_disturbed()) {
      log(fmt::format("left {} untuned: other programs disturbed the timing of {}",
                      describe(result.of), result.variant));
    }
    if (!is_failure(result.status)) continue;
    log(fmt::format("dropped {} on {}: {}", result.variant, describe(result.of), result.reason));
    status = EXIT_REGRESSION;
  }
  log(fmt::format("entries written to {}: {}", options.table, entries.size()));
  return status;
}

}  // namespace

Command add_tune(CLI::App& app) {
  const auto options = std::make_shared<TuneOptions>();
  CLI::App* parser = app.add_subcommand(
      "tune", "Autotune: record each case's fastest correct kernel, for the route `auto`");
  add_sweep_options(*parser, options->sweep);
  add_workload_option(*parser, options->sweep);
  add_timing_options(*parser, options->sweep);
  parser->add_option("--table", options->table, "The tuning table to update")
      ->capture_default_str();
  parser->add_option("--json", options->json, "Write every candidate's times here, as a run file");
  parser->add_flag("--resume", options->resume, "Resume from where the same command was stopped");
  return {parser, [options] { return tune(*options); }};
}

}  // namespace flbench::cli
