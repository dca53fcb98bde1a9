// SPDX-License-Identifier: Apache-2.0
#include "runner/compile/user_files.h"

#include <fmt/format.h>

#include <algorithm>
#include <future>

#include "runner/compile/build_cache.h"
#include "runner/compile/compiler.h"

namespace flbench::runner {
namespace {

using protocol::KernelFile;

KernelFile parse_kernel(const std::string& argument, const std::vector<std::string>& benchmarks) {
  KernelFile file{.path = kernel_path(argument)};
  if (file.path != argument) file.function = argument.substr(file.path.size() + 1);
  const std::filesystem::path path = file.path;
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) {
    throw std::invalid_argument(
        fmt::format("there is no kernel file '{}'; check the path, or start one with `flbench new`",
                    file.path));
  }
  if (!protocol::is_python(file.path)) {
    if (is_source(path) || path.extension() == ".so") return file;
    throw std::invalid_argument(fmt::format(
        "cannot use '{}' as a kernel; give a .cu, .cpp or .so file, or FILE.py:FUNCTION",
        file.path));
  }
  if (benchmarks.size() != 1) {
    throw std::invalid_argument(fmt::format(
        "'{0}' is for one operator or benchmark; name it, as in: flbench run gelu --kernel {0}",
        argument));
  }
  file.benchmark = benchmarks[0];
  return file;
}

/// Shortest first.
std::vector<std::string> possible_names(const KernelFile& file) {
  const std::filesystem::path path = std::filesystem::absolute(file.path).lexically_normal();
  const std::string function = file.function.empty() ? "" : ":" + file.function;
  const std::string stem = path.stem();
  return {file.function.empty() ? stem : file.function, stem + function,
          path.filename().string() + function,
          (path.parent_path().filename() / stem).string() + function, path.string() + function};
}

}  // namespace

std::vector<KernelFile> name_kernels(const std::vector<std::string>& arguments,
                                     const std::vector<std::string>& benchmarks) {
  std::vector<KernelFile> files;
  files.reserve(arguments.size());
  for (const std::string& argument : arguments) files.push_back(parse_kernel(argument, benchmarks));
  for (KernelFile& file : files) {
    const std::vector<std::string> names = possible_names(file);
    for (size_t i = 0; i < names.size() && file.name.empty(); ++i) {
      const auto shares_it = [&](const KernelFile& other) {
        return std::ranges::count(possible_names(other), names[i]) > 0;
      };
      const bool is_ours = names[i] == "baseline" || names[i] == "optimized" ||
                           names[i] == "stock" || names[i] == "auto";
      if (!is_ours && std::ranges::count_if(files, shares_it) == 1) file.name = names[i];
    }
    if (!file.name.empty()) continue;
    throw std::invalid_argument(fmt::format(
        "the kernel '{}' is given twice; to compare it with itself, copy the file", file.path));
  }
  return files;
}

protocol::Settings with_libraries(protocol::Settings settings) {
  std::vector<std::future<void>> builds;
  const auto build = [&](std::string& path) {
    if (!is_source(path)) return;
    builds.push_back(std::async(std::launch::async, [&path] { path = build_library(path); }));
  };
  std::ranges::for_each(settings.plugins, build);
  std::ranges::for_each(settings.kernels, build, &KernelFile::path);
  for (std::future<void>& finished : builds) finished.get();
  return settings;
}

std::string kernel_path(const std::string& argument) {
  const size_t mark = argument.rfind(".py:");
  return mark == std::string::npos ? argument : argument.substr(0, mark + 3);
}

}  // namespace flbench::runner
