// SPDX-License-Identifier: Apache-2.0
#include "backends/platforms/manifest.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <functional>
#include <numeric>

#include "backends/platforms/capabilities.h"
#include "backends/platforms/yaml_value.h"

namespace flbench {
namespace {

using Reader = std::function<void(const YamlValue&)>;
using Readers = std::map<std::string, Reader>;

template <class Target, class Read>
Reader into(Target& target, Read read) {
  return [&target, read](const YamlValue& value) { target = std::invoke(read, value); };
}

std::string keys_of(const Readers& readers) {
  std::vector<std::string> keys;
  for (const auto& [key, reader] : readers) keys.push_back(key);
  return fmt::format("{}", fmt::join(keys, ", "));
}

void read_all(const YamlValue& mapping, const Readers& readers, std::string_view kind) {
  for (const auto& [key, value] : mapping.entries()) {
    if (!readers.contains(key)) {
      value.refuse(fmt::format("is an unknown {}; use one of {}", kind, keys_of(readers)));
    }
    readers.at(key)(value);
  }
}

DeviceCount device_count_of(const YamlValue& mapping) {
  int count = 0;
  const Reader read = into(count, &YamlValue::count);
  read_all(mapping, {{"exactly", read}, {"at_least", read}}, "bound");
  const auto entries = mapping.entries();
  if (entries.size() != 1) mapping.refuse("needs one bound; write `exactly: N` or `at_least: N`");
  return {count, entries[0].first == "exactly"};
}

Readers check_readers(EnvironmentCheck& check) {
  return {{"torch_version_prefix", into(check.torch_version_prefix, &YamlValue::text)},
          {"torch_path_prefix", into(check.torch_path_prefix, &YamlValue::text)},
          {"torch_path_forbidden", into(check.torch_path_forbidden, &YamlValue::texts)},
          {"flagos_devices", into(check.flagos_devices, device_count_of)},
          {"cuda_devices", into(check.cuda_devices, device_count_of)},
          {"cuda_available", into(check.cuda_available, &YamlValue::flag)},
          {"triton_backend", into(check.triton_backend, &YamlValue::text)},
          {"require_imports", into(check.require_imports, &YamlValue::texts)}};
}

EnvironmentCheck environment_check_of(const YamlValue& mapping) {
  EnvironmentCheck check;
  read_all(mapping, check_readers(check), "check");
  return check;
}

std::map<std::string, std::string> pins_of(const YamlValue& mapping) {
  std::map<std::string, std::string> pins;
  for (const auto& [name, value] : mapping.entries()) {
    const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    if (name.empty() || !std::ranges::all_of(name, is_plain)) {
      value.refuse("cannot name a variable; use letters, digits and _");
    }
    pins[name] = value.any_text();
  }
  return pins;
}

Discovery discovery_of(const YamlValue& mapping) {
  Discovery found;
  read_all(mapping,
           {{"driver_library", into(found.driver_library, &YamlValue::text)},
            {"driver_node", into(found.driver_node, &YamlValue::text)},
            {"sdk", into(found.sdk, &YamlValue::text)},
            {"root_variables", into(found.root_variables, &YamlValue::texts)},
            {"root_folders", into(found.root_folders, &YamlValue::texts)},
            {"compiler", into(found.compiler, &YamlValue::text)},
            {"compiler_variable", into(found.compiler_variable, &YamlValue::text)},
            {"compiler_flags", into(found.compiler_flags, &YamlValue::texts)},
            {"compiler_environment", into(found.compiler_environment, pins_of)},
            {"program_folders", into(found.program_folders, &YamlValue::texts)},
            {"defines", into(found.defines, &YamlValue::texts)},
            {"include_folders", into(found.include_folders, &YamlValue::texts)},
            {"library_folders", into(found.library_folders, &YamlValue::texts)},
            {"libraries", into(found.libraries, &YamlValue::texts)},
            {"pytorch", into(found.pytorch, &YamlValue::text)},
            {"pytorch_tag", into(found.pytorch_tag, &YamlValue::text)}},
           "key");
  if (!found.sdk.empty() && found.compiler.empty()) mapping.refuse("has an sdk; add its compiler");
  return found;
}

uint64_t capabilities_of(const YamlValue& list) {
  uint64_t capabilities = 0;
  for (const YamlValue& item : list.items()) {
    const uint64_t bit = capability_named(item.text());
    if (bit == 0) {
      item.refuse(fmt::format("has the unknown capability '{}'; use some of {}", item.text(),
                              capability_names(UINT64_MAX)));
    }
    capabilities |= bit;
  }
  return capabilities;
}

std::string host_device_of(const YamlValue& value) {
  std::string type = value.text();
  if (type != "cpu" && type != "cuda") value.refuse("is not a backing device; write cpu or cuda");
  return type;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t changed = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({changed, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

/// Other projects keep their own keys in a manifest, so an unknown one is ignored, unless that
/// would silently drop checks or pins.
void refuse_if_typo(const std::string& key, const YamlValue& value, const Readers& readers) {
  EnvironmentCheck unused;
  if (check_readers(unused).contains(key)) {
    value.refuse("is a check; indent it under environment_check");
  }
  for (const auto& [known, reader] : readers) {
    if (edit_distance(key, known) <= known.size() / 6) {
      value.refuse(fmt::format("is an unknown key; write {}", known));
    }
  }
}

bool is_container_key(const std::string& key) {
  return key.starts_with("container_") || key == "ci_image" || key == "runner_labels" ||
         key == "setup_script" || key == "timeout_minutes" || key == "wheel_artifact_name";
}

}  // namespace

Manifest read_manifest(const std::filesystem::path& file, Manifest base) {
  Manifest manifest = std::move(base);
  manifest.file = file;
  std::string own_name = file.stem();
  const auto beside = [&](const YamlValue& value) { return file.parent_path() / value.text(); };
  const Readers readers = {{"setup_platform", into(own_name, &YamlValue::text)},
                           {"display_name", into(manifest.display_name, &YamlValue::text)},
                           {"host_device", into(manifest.host_device, host_device_of)},
                           {"lanes", into(manifest.lanes, &YamlValue::count)},
                           {"capabilities", into(manifest.capabilities, capabilities_of)},
                           {"routing_conf", into(manifest.routing_conf, beside)},
                           {"discovery", into(manifest.discovery, discovery_of)},
                           {"integration_environment", into(manifest.pins, pins_of)},
                           {"paths_watch", into(manifest.paths_watch, &YamlValue::texts)},
                           {"environment_check", into(manifest.check, environment_check_of)}};
  for (const auto& [key, value] : YamlValue::load(file, "manifest").entries()) {
    if (readers.contains(key)) {
      readers.at(key)(value);
    } else if (!is_container_key(key)) {
      refuse_if_typo(key, value, readers);
      manifest.ignored_keys.push_back(key);
    }
  }
  if (manifest.name.empty()) manifest.name = own_name;
  return manifest;
}

void check_complete(const Manifest& manifest) {
  const Discovery& discovery = manifest.discovery;
  const auto require = [&](bool holds, std::string_view key) {
    if (holds) return;
    throw std::invalid_argument(fmt::format(
        "manifest '{}' has no {}; add it, as docs/platforms.md says", manifest.file.string(), key));
  };
  require(!manifest.display_name.empty(), "display_name");
  require(!manifest.host_device.empty(), "host_device");
  require(manifest.lanes > 0, "lanes");
  require(!manifest.routing_conf.empty(), "routing_conf");
  if (!manifest.is_gpu()) return;
  require(!discovery.driver_library.empty() || !discovery.driver_node.empty(),
          "discovery.driver_library or discovery.driver_node");
  require(!discovery.pytorch.empty(), "discovery.pytorch");
}

}  // namespace flbench
