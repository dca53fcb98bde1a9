// SPDX-License-Identifier: Apache-2.0
#include "runner/compile/build_cache.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <utility>

#include "backends/platforms/machine.h"
#include "runner/compile/compiler.h"
#include "support/digest.h"
#include "support/output_file.h"
#include "support/text.h"

namespace flbench::runner {
namespace {

namespace fs = std::filesystem;

constexpr double COMPILE_TIMEOUT_SECONDS = 3600;
/// A library that has not been used for this long goes when its file is next compiled.
constexpr auto UNUSED_FOR = std::chrono::days(7);

std::string content_of(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

fs::path cache_root() {
  if (fs::path chosen = environment_value("FLBENCH_CACHE_DIR"); !chosen.empty()) return chosen;
  const fs::path shared = environment_value("XDG_CACHE_HOME");
  return (shared.empty() ? fs::path(environment_value("HOME")) / ".cache" : shared) / "flbench";
}

/// One for each command, version of its compiler, and CPU.
fs::path folder_for(const Invocation& command) {
  const auto installed = fs::last_write_time(command.words[0]).time_since_epoch().count();
  const std::string key = fmt::format("{} {} {}", command.text(), installed, machine::cpu_name());
  fs::path folder = fs::absolute(cache_root()) / digest(key);
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  if (access(folder.c_str(), W_OK) == 0) return folder;
  throw std::invalid_argument(fmt::format(
      "cannot write to '{}'; set FLBENCH_CACHE_DIR to another folder", cache_root().string()));
}

/// The prerequisites of a rule in make's syntax.
std::vector<fs::path> inputs_in(const std::string& rule, const fs::path& folder) {
  std::vector<fs::path> paths;
  std::string word;
  for (size_t i = std::min(rule.find(':'), rule.size()) + 1; i <= rule.size(); ++i) {
    const std::string_view pair = std::string_view(rule).substr(i, 2);
    if (pair == "\\ " || pair == "\\#" || pair == "$$") {
      word += rule[++i];
    } else if (i < rule.size() && std::isspace(rule[i]) == 0 && pair != "\\\n") {
      word += rule[i];
    } else if (!word.empty()) {
      paths.push_back(folder / std::exchange(word, ""));
    }
  }
  return paths;
}

fs::path library_for(const std::vector<fs::path>& inputs, const fs::path& folder) {
  std::string digests;
  for (const fs::path& input : inputs) digests += file_digest(input);
  return folder / (digest(digests) + ".so");
}

void remove_unused(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.last_write_time(ignored) < fs::file_time_type::clock::now() - UNUSED_FOR) {
      fs::remove(entry, ignored);
    }
  }
}

fs::path compile(const fs::path& source, Invocation command, const fs::path& folder) {
  const auto started = fs::file_time_type::clock::now();
  fs::path fresh = folder / fmt::format("{}-{}.so", getpid(), started.time_since_epoch().count());
  const fs::path rule_file = fs::path(fresh).replace_extension(".d");
  command.words.insert(command.words.end(), {"-MD", "-MT", "x", "-MF", rule_file, "-o", fresh});
  fmt::print(stderr, "flbench: compiling {}\n", text::printable(source.string()));
  const Finished finished = run_program(command, Capture::OutputAndErrors, COMPILE_TIMEOUT_SECONDS);
  std::fputs(finished.output.c_str(), stderr);
  const std::string rule = content_of(rule_file);
  fs::remove(rule_file);
  if (!finished.succeeded) {
    throw std::invalid_argument(
        fmt::format("'{}' does not compile; fix what the compiler says above", source.string()));
  }
  const std::vector<fs::path> inputs = inputs_in(rule, command.folder);
  fs::path library = library_for(inputs, folder);
  // A file that was saved meanwhile may not be what the compiler read, so that result is not kept.
  const auto has_changed = [&](const fs::path& input) {
    std::error_code missing;
    return fs::last_write_time(input, missing) >= started || missing;
  };
  if (inputs.empty() || std::ranges::any_of(inputs, has_changed)) return fresh;
  fs::rename(fresh, library);
  OutputFile(folder / "inputs.d").write(rule);
  return library;
}

}  // namespace

std::string file_digest(const fs::path& path) {
  return digest(content_of(path));
}

fs::path build_library(const fs::path& source) {
  const Invocation command = compile_command(source);
  const fs::path folder = folder_for(command);
  fs::path known = library_for(inputs_in(content_of(folder / "inputs.d"), command.folder), folder);
  std::error_code absent;
  fs::last_write_time(known, fs::file_time_type::clock::now(), absent);
  if (!absent) return known;
  remove_unused(folder);
  return compile(source, command, folder);
}

}  // namespace flbench::runner
