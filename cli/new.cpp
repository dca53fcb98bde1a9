// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include "cli/commands.h"
#include "runner/processes/torch_location.h"
#include "runner/processes/worker_command.h"
#include "support/output_file.h"
#include "support/text.h"

namespace flbench::cli {
namespace {

struct NewOptions {
  std::string name;
  std::string op;
  std::string platform{AUTO_PLATFORM};
};

std::filesystem::path path_to_write(const NewOptions& options) {
  const bool is_gpu = likely_platform(options.platform).is_gpu();
  std::filesystem::path path = options.name;
  if (!path.has_extension()) path += is_gpu ? ".cu" : ".cpp";
  const std::string stem = path.stem();
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-';
  };
  const std::string suffix = path.extension();
  if (std::ranges::all_of(stem, is_plain) &&
      (suffix == ".cu" || suffix == ".cpp" || suffix == ".py")) {
    return path;
  }
  throw std::invalid_argument(fmt::format(
      "cannot name a kernel '{}'; use letters, digits, _ and -, and then .cu, .cpp, .py or nothing",
      options.name));
}

/// The Python package writes it, since it can ask the spec and has the compositions.
std::string starter_text(const std::string& op, const std::filesystem::path& path) {
  runner::Invocation command{{runner::python_with_torch(install_prefix()), "-P", "-m",
                              "flbench._starters", op, path.filename()}};
  runner::use_package(command, install_prefix());
  const runner::Finished done = runner::run_program(command, runner::Capture::Output);
  if (done.succeeded) return done.output;
  throw std::invalid_argument(done.output.empty() ? "cannot import flbench; run `flbench doctor`"
                                                  : done.output);
}

int write_starter(const NewOptions& options) {
  const std::filesystem::path path = path_to_write(options);
  const std::string text = starter_text(options.op, path);
  std::error_code ignored;
  if (std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) {
    throw std::invalid_argument(fmt::format("'{}' exists; choose another name", path.string()));
  }
  OutputFile(path).write(text);
  std::vector<std::string> next = {program_invocation_name, "run", options.op, "--kernel", path};
  if (path.extension() == ".cpp" && likely_platform(AUTO_PLATFORM).is_gpu())
    next.insert(next.end(), {"--platform", "cpu"});
  log(fmt::format("wrote {}; to verify and time it:", path.string()));
  print(text::shell_command(next) + "\n");
  return 0;
}

}  // namespace

Command add_new(CLI::App& app) {
  const auto options = std::make_shared<NewOptions>();
  CLI::App* parser = app.add_subcommand("new", "Write a working kernel file to start from");
  parser->add_option("name", options->name, "Such as my_gelu, or my_gelu.cu, .cpp or .py")
      ->required();
  parser->add_option("--op", options->op, "From `flbench list`")->required();
  parser->add_option("--platform", options->platform,
                     "cpu for C++ or cuda for CUDA, where the name does not say");
  return {parser, [options] { return write_starter(*options); }};
}

}  // namespace flbench::cli
