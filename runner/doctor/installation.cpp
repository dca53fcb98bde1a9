// SPDX-License-Identifier: Apache-2.0
#include "runner/doctor/installation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "backends/platforms/discovery.h"
#include "backends/platforms/platform.h"
#include "runner/processes/process.h"
#include "runner/processes/torch_location.h"

namespace flbench::doctor {
namespace {

bool is_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

Finding check_manifest(const Manifest& platform) {
  const bool is_understood = platform.ignored_keys.empty();
  std::string found = platform.file;
  if (!is_understood)
    found += fmt::format(" has unknown keys: {}", fmt::join(platform.ignored_keys, ", "));
  return verdict("manifest", is_understood, found,
                 "they are ignored; docs/platforms.md lists the keys", Finding::Warning);
}

Finding check_sdk_file(const std::string& check, const std::string& name,
                       const std::filesystem::path& root, const std::vector<std::string>& folders) {
  for (const std::string& folder : folders) {
    if (is_file(root / folder / name)) return {check, Finding::Ok, root / folder / name};
  }
  return verdict(
      check, false,
      fmt::format("{} is in none of {}, under {}", name, fmt::join(folders, ", "), root.string()),
      "reinstall the SDK");
}

std::string or_set(const std::string& variable, std::string_view what) {
  return variable.empty() ? "" : fmt::format(", or set {} to its {}", variable, what);
}

Findings check_sdk(const Discovery& discovery) {
  // An SDK of which no library is loaded is needed only to compile.
  const Finding::Status lack = discovery.libraries.empty() ? Finding::Warning : Finding::Failed;
  const Sdk sdk(discovery);
  if (!sdk.missing.empty()) {
    const auto& variables = discovery.root_variables;
    return {verdict("sdk", false, fmt::format("no {}: {}", discovery.sdk, sdk.missing),
                    "install it" + or_set(variables.empty() ? "" : variables[0], "root"), lack)};
  }
  std::string program = sdk.compiler;
  if (!is_file(program)) std::istringstream(sdk.compiler) >> program;  // options may follow it
  const std::string found = runner::find_program({program});
  Findings findings = {
      {"sdk", Finding::Ok, fmt::format("{} in {}", discovery.sdk, sdk.root.string())},
      verdict("compiler", !found.empty(), found.empty() ? "cannot run " + program : found,
              "reinstall the SDK" + or_set(discovery.compiler_variable, "path"), lack)};
  if (!discovery.include_folders.empty()) {
    findings.push_back(
        check_sdk_file("headers", "cuda_runtime.h", sdk.root, discovery.include_folders));
  }
  for (const std::string& name : discovery.libraries) {
    findings.push_back(
        check_sdk_file("library", "lib" + name + ".so", sdk.root, discovery.library_folders));
  }
  return findings;
}

Finding check_driver(const Manifest& platform) {
  const Discovery& discovery = platform.discovery;
  const std::string cause = missing_driver(platform);
  const std::string& sign =
      discovery.driver_node.empty() ? discovery.driver_library : discovery.driver_node;
  return verdict("driver", cause.empty(), cause.empty() ? sign : cause,
                 fmt::format("install the {} driver; in a container, pass the card's devices in",
                             platform.display_name));
}

Finding check_build(const Manifest& platform) {
  if (!is_file(shipped_folder() / "build.json")) {
    return verdict("build", false, "flbench was built without PyTorch", "run `make`");
  }
  const Json build = runner::build_record(install_prefix());
  const std::string toolkit = build.value("cuda_toolkit", "none");
  const bool has_gpu = toolkit != "none";
  const std::string found =
      has_gpu ? fmt::format("for cpu and {} ({})", gpu_platform(), toolkit) : "for cpu alone";
  return verdict(
      "build", !platform.is_gpu() || (has_gpu && platform.name == gpu_platform()), found,
      platform.name == CUDA_PLATFORM
          ? "install nvcc and a CUDA build of PyTorch, then run `make clean all`"
          : fmt::format("run `make PLATFORM={0}`, and use build-{0}/bin/flbench", platform.name));
}

}  // namespace

Findings check_installation(const Manifest& platform) {
  Findings findings = {check_manifest(platform)};
  const bool has_conf = is_file(platform.routing_conf);
  findings.push_back(verdict("routing_conf", has_conf,
                             platform.routing_conf.string() + (has_conf ? "" : " does not exist"),
                             "write that file, or fix the manifest's routing_conf"));
  if (!platform.discovery.sdk.empty()) {
    std::ranges::copy(check_sdk(platform.discovery), std::back_inserter(findings));
  }
  if (platform.is_gpu()) findings.push_back(check_driver(platform));
  findings.push_back(check_build(platform));
  return findings;
}

}  // namespace flbench::doctor
