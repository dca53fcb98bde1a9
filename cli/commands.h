// SPDX-License-Identifier: Apache-2.0
// The subcommands, and what they share.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>

#include "runner/sweep/sweep.h"

namespace flbench::cli {

struct Command {
  CLI::App* parser;
  /// Returns the exit status. Throws std::invalid_argument for bad input.
  std::function<int()> run;
};

Command add_list(CLI::App& app);
Command add_verify(CLI::App& app);
Command add_run(CLI::App& app);
Command add_compare_runs(CLI::App& app);
Command add_merge(CLI::App& app);
Command add_audit(CLI::App& app);
Command add_new(CLI::App& app);
Command add_build(CLI::App& app);
Command add_ab(CLI::App& app);
Command add_profile(CLI::App& app);
Command add_report(CLI::App& app);
Command add_doctor(CLI::App& app);
Command add_tune(CLI::App& app);

inline constexpr const char* PLATFORM_HELP =
    "The platform: cpu, cuda, metax, or auto, which takes the GPU if there is one";

/// Accepts a number from `least` to `most`, and so no NaN.
CLI::Validator between(double least, double most);

/// --platform, --plugin and the like.
void add_worker_options(CLI::App& parser, protocol::Settings& settings);
/// Those, and what chooses the cases.
void add_sweep_options(CLI::App& parser, runner::SweepOptions& options);
/// --kernel and --peers.
void add_kernel_options(CLI::App& parser, runner::SweepOptions& options);
void add_extra_time_option(CLI::App& parser, runner::SweepOptions& options);
/// --timer, --rounds and the like.
void add_timing_options(CLI::App& parser, runner::SweepOptions& options);
void add_workload_option(CLI::App& parser, runner::SweepOptions& options);
/// After the options that it excludes.
void add_problem_options(CLI::App& parser, runner::SweepOptions& options);

/// Writes to standard output. Throws std::invalid_argument if that fails.
void print(std::string_view text);
/// One line on standard error.
void log(std::string_view message);

}  // namespace flbench::cli
