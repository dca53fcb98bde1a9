// SPDX-License-Identifier: Apache-2.0
// The user's code that a sweep has run, so that rounds of two versions of it are never pooled.
#pragma once

#include "runner/sweep/sweep_options.h"

namespace flbench::runner {

class UserCode {
 public:
  /// `built` has a library in place of each source file that `options` names.
  UserCode(const SweepOptions& options, const protocol::Settings& built);

  /// Takes the "sources" of a worker's reply: what the user's Python files have loaded so far.
  void add_sources(const Json& reply);
  /// Takes those of an earlier run. Throws std::invalid_argument if any of its code has changed.
  void resume(const Json& environment);
  /// Throws std::invalid_argument if a file has changed since it was first seen.
  void require_unchanged() const;

  /// The fields "kernels", "plugins" and "sources" of a run's environment, where not empty.
  Json digests() const;
  std::vector<std::string> paths() const;

 private:
  struct File {
    std::filesystem::path path;
    std::string digest;

    bool has(const std::string& earlier_digest) const;
  };
  using Files = std::map<std::string, File>;

  void add(const char* field, const std::string& name, const std::filesystem::path& path);

  /// Sources are named from here, so that a folder can be moved or mounted elsewhere.
  std::filesystem::path base_folder_;
  std::map<std::string, Files> by_field_;
};

}  // namespace flbench::runner
