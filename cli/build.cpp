// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include "cli/commands.h"
#include "runner/compile/build_cache.h"
#include "runner/compile/compiler.h"
#include "runner/processes/interrupt.h"

namespace flbench::cli {

Command add_build(CLI::App& app) {
  struct Options {
    std::string source;
    bool print_command = false;
  };
  const auto options = std::make_shared<Options>();
  CLI::App* parser = app.add_subcommand(
      "build", "Compile a kernel file into the cache, and print the library's path");
  parser->add_option("file", options->source, "The .cu or .cpp file to compile")->required();
  parser->add_flag("--print-command", options->print_command,
                   "Print the compiler's command line, and compile nothing");
  return {parser, [options] {
            if (!runner::is_source(options->source)) {
              throw std::invalid_argument(
                  fmt::format("cannot compile '{}'; give a .cu or .cpp file", options->source));
            }
            runner::catch_interrupts();
            print((options->print_command ? runner::compile_command(options->source).text()
                                          : runner::build_library(options->source).string()) +
                  "\n");
            return 0;
          }};
}

}  // namespace flbench::cli
