// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/user_code.h"

#include <fmt/format.h>

#include "reports/import/json_fields.h"
#include "runner/compile/build_cache.h"

namespace flbench::runner {

bool UserCode::File::has(const std::string& earlier_digest) const {
  // A library that has left a cache says nothing of its source.
  const bool is_evicted = path.extension() == ".so" && !std::filesystem::exists(path);
  return is_evicted || file_digest(path) == earlier_digest;
}

UserCode::UserCode(const SweepOptions& options, const protocol::Settings& built) {
  const auto note_folder = [&](const std::string& path) {
    if (!protocol::is_python(path)) return;
    // The least, so that the order of the flags does not matter.
    const std::filesystem::path folder =
        std::filesystem::weakly_canonical(std::filesystem::absolute(path)).parent_path();
    if (base_folder_.empty() || folder < base_folder_) base_folder_ = folder;
  };
  if (!built.problems.path.empty()) {
    const auto path =
        std::filesystem::weakly_canonical(std::filesystem::absolute(built.problems.path));
    base_folder_ = std::filesystem::is_directory(path) ? path : path.parent_path();
  }
  for (const protocol::KernelFile& file : built.kernels) {
    add("kernels", file.name, file.path);
    note_folder(file.path);
  }
  for (size_t i = 0; i < built.plugins.size(); ++i) {
    std::string name = std::filesystem::path(options.settings.plugins[i]).filename();
    if (by_field_["plugins"].contains(name)) name = options.settings.plugins[i];
    add("plugins", name, built.plugins[i]);
    if (!built.plugins[i].starts_with(options.prefix.string())) note_folder(built.plugins[i]);
  }
}

void UserCode::add(const char* field, const std::string& name, const std::filesystem::path& path) {
  Files& files = by_field_[field];
  if (!files.contains(name)) files[name] = {path, file_digest(path)};
}

void UserCode::add_sources(const Json& reply) {
  if (base_folder_.empty()) return;  // the user has no Python
  for (const Json& source : fields::list(reply, "sources")) {
    const std::filesystem::path path = source.get<std::string>();
    add("sources", path.lexically_relative(base_folder_), path);
  }
}

void UserCode::resume(const Json& environment) {
  for (const auto& [name, digest] : fields::object(environment, "sources").items()) {
    if (std::filesystem::exists(base_folder_ / name) || !name.ends_with(".so"))
      add("sources", name, base_folder_ / name);
  }
  for (const char* field : {"plugins", "sources"}) {
    for (const auto& [name, digest] : fields::object(environment, field).items()) {
      const auto now = by_field_[field].find(name);
      if (now == by_field_[field].end() || now->second.has(as_text(digest))) continue;
      throw std::invalid_argument(fmt::format(
          "cannot resume: '{}' has changed since those results; run again without --resume", name));
    }
  }
}

void UserCode::require_unchanged() const {
  for (const auto& [field, files] : by_field_) {
    for (const auto& [name, file] : files) {
      if (file.has(file.digest)) continue;
      throw std::invalid_argument(fmt::format(
          "'{}' has changed, so the rounds would time different code; run again", name));
    }
  }
}

std::vector<std::string> UserCode::paths() const {
  std::vector<std::string> all;
  for (const auto& [field, files] : by_field_) {
    for (const auto& [name, file] : files) all.push_back(file.path);
  }
  return all;
}

Json UserCode::digests() const {
  Json all = Json::object();
  for (const auto& [field, files] : by_field_) {
    for (const auto& [name, file] : files) all[field][name] = file.digest;
  }
  return all;
}

}  // namespace flbench::runner
