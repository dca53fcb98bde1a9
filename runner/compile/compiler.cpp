// SPDX-License-Identifier: Apache-2.0
#include "runner/compile/compiler.h"

#include <fmt/format.h>

#include <set>
#include <sstream>

#include "backends/platforms/discovery.h"
#include "backends/platforms/platform.h"
#include "flbench/kernel.h"
#include "runner/processes/torch_location.h"
#include "support/input_file.h"

namespace flbench::runner {
namespace {

using Arguments = std::vector<std::string>;

constexpr size_t MAX_SOURCE_MIB = 64;
/// Without these, an inline function or a static would be shared with any other library that has
/// one of its name: flbench's own, or the file's last version. The edit would then not be what
/// runs.
const Arguments ISOLATION = {"-fPIC", "-fvisibility=hidden", "-fno-gnu-unique"};

void append(Arguments& all, const Arguments& more) {
  all.insert(all.end(), more.begin(), more.end());
}

Arguments split(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

Arguments own_flags(const std::filesystem::path& source) {
  constexpr std::string_view MARK = "// flbench-flags:";
  std::istringstream lines(read_text(source, "source file", MAX_SOURCE_MIB));
  Arguments flags;
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with(MARK)) append(flags, split(line.substr(MARK.size())));
  }
  return flags;
}

/// The program that `variable` names, with any words after it, or else the usual one.
Arguments compiler(const std::string& variable, const Arguments& usual) {
  Arguments words = split(environment_value(variable));
  const Arguments candidates = words.empty() ? usual : Arguments{words[0]};
  words.resize(std::max<size_t>(words.size(), 1));
  words[0] = find_program(candidates);
  if (!words[0].empty()) return words;
  throw std::invalid_argument(fmt::format(
      "cannot find the compiler {}; install it, or set {} to its path", candidates[0], variable));
}

/// For the GPUs that are present, with the instructions that only Hopper has.
Arguments architectures() {
  const Finished query = run_program(
      {{"nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"}}, Capture::Output);
  std::set<std::string> names;
  for (std::string name : split(query.succeeded ? query.output : "")) {
    std::erase(name, '.');
    if (name.find_first_not_of("0123456789") == std::string::npos) names.insert(name);
  }
  if (names.empty()) return {has_cuda_driver() ? "-arch=native" : "-arch=sm_90a"};
  Arguments flags;
  for (const std::string& name : names) {
    flags.push_back(
        fmt::format("-gencode=arch=compute_{0},code=sm_{0}", name == "90" ? "90a" : name));
  }
  return flags;
}

/// What the build gives all code on a platform that has an SDK of its own.
Arguments sdk_flags(const Manifest& platform, const Sdk& sdk) {
  Arguments flags;
  for (const std::string& name : platform.discovery.defines) flags.push_back("-D" + name);
  for (const std::filesystem::path& folder : sdk.include_folders) append(flags, {"-I", folder});
  return flags;
}

Invocation sdk_command(const Manifest& platform) {
  const Discovery& discovery = platform.discovery;
  const Sdk sdk(discovery);
  if (!sdk.missing.empty()) {
    throw std::invalid_argument(
        fmt::format("cannot find the {}: {}; see `flbench doctor --platform {}`", discovery.sdk,
                    sdk.missing, platform.name));
  }
  Arguments words = compiler(discovery.compiler_variable, {sdk.compiler});
  append(words, discovery.compiler_flags);
  append(words, sdk_flags(platform, sdk));
  append(words,
         {fmt::format("-DFLBENCH_GPU_PLATFORM_NAME={}", platform.name),
          fmt::format("-DFLBENCH_GPU_LANES={}", platform.lanes),
          fmt::format("-DFLBENCH_GPU_PTX={:d}", (platform.capabilities & HAS_PTX_SUPPORT) != 0),
          "-Xcompiler=-fvisibility=hidden", "-Xlinker=-Bsymbolic"});
  for (const std::filesystem::path& folder : sdk.library_folders) append(words, {"-L", folder});
  for (const std::string& name : discovery.libraries) words.push_back("-l" + name);
  return {words, {sdk.environment.begin(), sdk.environment.end()}};
}

Invocation cuda_command(const std::filesystem::path& source) {
  if (source.string().find_first_of("$`\"\\,\n") != std::string::npos) {
    throw std::invalid_argument(
        fmt::format("nvcc would hand '{}' to a shell; use a path without $, `, \", \\ or a comma",
                    source.string()));
  }
  if (gpu_platform() != CUDA_PLATFORM) return sdk_command(manifest_of(gpu_platform()));
  Arguments words = compiler("CUDACXX", toolkit_places("nvcc"));
  append(words, {"-std=c++17", "--extended-lambda", "-lineinfo", "-Xlinker=-Bsymbolic"});
  append(words, architectures());
  for (const std::string& flag : ISOLATION) words.push_back("-Xcompiler=" + flag);
  return {words};
}

Arguments cpp_words() {
  Arguments words = compiler("CXX", {"g++", "c++"});
  append(words, {"-std=c++20", "-march=native", "-fopenmp", "-Wl,-Bsymbolic"});
  append(words, ISOLATION);
  if (words[0].find("clang") != std::string::npos) std::erase(words, "-fno-gnu-unique");
  const Manifest& platform = manifest_of(gpu_platform());
  append(words, sdk_flags(platform, Sdk(platform.discovery)));
  return words;
}

}  // namespace

bool is_source(const std::filesystem::path& path) {
  const std::string suffix = path.extension();
  return suffix == ".cu" || suffix == ".cpp" || suffix == ".cc" || suffix == ".cxx";
}

Invocation compile_command(const std::filesystem::path& source) {
  const Arguments flags = own_flags(source);
  const std::filesystem::path path = std::filesystem::absolute(source).lexically_normal();
  const std::filesystem::path include = install_prefix() / "include";
  const std::filesystem::path torch = torch_package(install_prefix()) / "include";
  Invocation command = path.extension() == ".cu" ? cuda_command(path) : Invocation{cpp_words()};
  append(command.words,
         {"-O3", "-shared", "-I", include, "-I", include / "flbench" / "lab", "-isystem", torch,
          "-isystem", torch / "torch" / "csrc" / "api" / "include", path});
  append(command.words, flags);
  command.folder = path.parent_path();
  return command;
}

}  // namespace flbench::runner
