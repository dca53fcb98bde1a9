// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include "cli/commands.h"
#include "reports/comparison/comparison.h"
#include "runner/processes/interrupt.h"

namespace flbench::cli {
namespace {

int dispatch(int argc, char** argv) {
  CLI::App app("Is this kernel right, and is it really faster?", "flbench");
  app.set_version_flag("--version", "flbench " FLBENCH_VERSION);
  app.require_subcommand(0, 1);
  app.footer(
      "Exit status: 0 success; 1 a regression, or a kernel that is wrong or crashed; 2 bad input;\n"
      "3 the runs cannot be compared.");
  const std::array commands = {
      add_list(app),    add_new(app),          add_build(app), add_verify(app), add_run(app),
      add_profile(app), add_compare_runs(app), add_ab(app),    add_report(app), add_merge(app),
      add_audit(app),   add_doctor(app),       add_tune(app)};
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    throw std::invalid_argument(fmt::format("{}; see `flbench {}--help`", error.what(),
                                            chosen.empty() ? "" : chosen[0]->get_name() + " "));
  }
  for (const Command& command : commands) {
    if (command.parser->parsed()) return command.run();
  }
  std::fputs(app.help().c_str(), stderr);
  return EXIT_BAD_INPUT;
}

}  // namespace
}  // namespace flbench::cli

int main(int argc, char** argv) {
  try {
    return flbench::cli::dispatch(argc, argv);
  } catch (const flbench::runner::Interrupted& interrupted) {
    return 128 + interrupted.signal;
  } catch (const std::bad_alloc&) {
    flbench::cli::log("out of memory; split the run, or use a larger machine");
  } catch (const std::exception& error) {
    flbench::cli::log(error.what());
  }
  return flbench::EXIT_BAD_INPUT;
}
