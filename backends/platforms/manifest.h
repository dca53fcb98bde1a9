// SPDX-License-Identifier: Apache-2.0
// A platform's YAML manifest. docs/platforms.md describes the keys.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace flbench {

/// Where a platform's driver and SDK are. Paths in the SDK are relative to its root.
struct Discovery {
  std::string driver_library;
  std::string driver_node;
  std::string sdk;  ///< Its name; empty if the platform has none.
  std::vector<std::string> root_variables;
  std::vector<std::string> root_folders;
  std::string compiler;
  std::string compiler_variable;
  std::vector<std::string> compiler_flags;
  std::map<std::string, std::string> compiler_environment;  ///< Each value is a path in the SDK.
  std::vector<std::string> program_folders;
  std::vector<std::string> defines;
  std::vector<std::string> include_folders;
  std::vector<std::string> library_folders;
  std::vector<std::string> libraries;
  std::string pytorch;      ///< What to call the build of PyTorch that drives the platform.
  std::string pytorch_tag;  ///< What follows the + in that build's version, at least at first.
};

struct DeviceCount {
  int count;
  bool is_exact;  ///< Or else at least that many.
};

struct EnvironmentCheck {
  std::optional<std::string> torch_version_prefix;
  std::optional<std::string> torch_path_prefix;
  std::vector<std::string> torch_path_forbidden;
  std::optional<DeviceCount> flagos_devices;
  std::optional<DeviceCount> cuda_devices;
  std::optional<bool> cuda_available;
  std::optional<std::string> triton_backend;
  std::vector<std::string> require_imports;
};

struct Manifest {
  std::string name;
  std::filesystem::path file;
  std::string display_name;
  std::string host_device;  ///< PyTorch's name for it: "cpu" or "cuda".
  int lanes = 0;
  uint64_t capabilities = 0;  ///< The most that any of its devices has.
  std::filesystem::path routing_conf;
  Discovery discovery;
  std::map<std::string, std::string> pins;
  std::vector<std::string> paths_watch;
  EnvironmentCheck check;
  /// Top-level keys that mean nothing here, other than the known ones of a CI container.
  std::vector<std::string> ignored_keys;

  bool is_gpu() const { return host_device != "cpu"; }
};

/// `base`, with each top-level key of the file in place of its own. The name is the base's if it
/// has one, else the file's `setup_platform`, else its stem. Throws std::invalid_argument.
Manifest read_manifest(const std::filesystem::path& file, Manifest base = {});

/// Throws std::invalid_argument unless the manifest says all that a platform must.
void check_complete(const Manifest& manifest);

}  // namespace flbench
