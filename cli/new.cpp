// SPDX-License-Identifier: Apache-2.0
#include <fmt/format.h>

#include "cli/commands.h"
#include "reports/run/run_json.h"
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
  bool is_own = false;
};

void check_name(const std::filesystem::path& path) {
  const std::string stem = path.stem();
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '-';
  };
  const std::string suffix = path.extension();
  if (!stem.empty() && std::ranges::all_of(stem, is_plain) &&
      (suffix.empty() || suffix == ".cu" || suffix == ".cpp" || suffix == ".py")) {
    return;
  }
  throw std::invalid_argument(fmt::format(
      "cannot name a kernel '{}'; use letters, digits, _ and -, and then .cu, .cpp, .py or nothing",
      path.string()));
}

/// The file's "suffix" and "text", and the "flag" that takes it. The Python package writes it,
/// since it can ask the spec and has the compositions.
Json starter_of(const NewOptions& options) {
  const Json request = {
      {"op", options.op},
      {"name", std::filesystem::path(options.name).filename()},
      {"usual_suffix", likely_platform(options.platform).is_gpu() ? ".cu" : ".cpp"},
      {"is_own", options.is_own}};
  runner::Invocation command{{runner::python_with_torch(install_prefix()), "-P", "-m",
                              "flbench._starters", dump(request)}};
  runner::use_package(command, install_prefix());
  const runner::Finished done = runner::run_program(command, runner::Capture::Output);
  if (done.succeeded) return Json::parse(done.output);
  throw std::invalid_argument(done.output.empty() ? "cannot import flbench; run `flbench doctor`"
                                                  : done.output);
}

int write_starter(const NewOptions& options) {
  std::filesystem::path path = options.name;
  check_name(path);
  const Json starter = starter_of(options);
  path.replace_extension(as_text(starter.at("suffix")));
  std::error_code ignored;
  if (std::filesystem::exists(std::filesystem::symlink_status(path, ignored))) {
    throw std::invalid_argument(fmt::format("'{}' exists; choose another name", path.string()));
  }
  OutputFile(path).write(as_text(starter.at("text")));
  const std::string flag = starter.at("flag");
  std::vector<std::string> next = {program_invocation_name, "run", options.op, flag, path};
  if (path.extension() == ".cpp" && likely_platform(AUTO_PLATFORM).is_gpu())
    next.insert(next.end(), {"--platform", "cpu"});
  if (flag == "--plugin")
    log(fmt::format("{} is not one of flbench's operators, so the file defines it", options.op));
  log(fmt::format("wrote {}; to verify and time it:", path.string()));
  print(text::shell_command(next) + "\n");
  return 0;
}

}  // namespace

Command add_new(CLI::App& app) {
  const auto options = std::make_shared<NewOptions>();
  CLI::App* parser =
      app.add_subcommand("new", "Write a working kernel or benchmark file to start from");
  parser->add_option("name", options->name, "Such as my_gelu, or my_gelu.cu, .cpp or .py")
      ->required();
  parser->add_option("--op", options->op, "From `flbench list`, or the name of your own operator")
      ->required();
  parser->add_flag("--own", options->is_own,
                   "The operator is your own, although its name resembles a built-in one");
  parser->add_option("--platform", options->platform,
                     "cpu for C++ or cuda for CUDA, where the name does not say");
  return {parser, [options] { return write_starter(*options); }};
}

}  // namespace flbench::cli
