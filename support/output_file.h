// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <filesystem>
#include <string_view>

namespace flbench {

/// Somewhere to put a result: a file, a pipe or device, or "-" for standard output.
/// Everything here throws std::invalid_argument.
class OutputFile {
 public:
  /// Checks that a write could succeed, and changes nothing.
  explicit OutputFile(std::filesystem::path path);

  /// Whether it can take one text after another, as a file can and a pipe cannot.
  bool is_rewritable() const { return !target_.empty(); }
  bool is_standard_output() const { return path_ == "-"; }
  bool is_same_file(const OutputFile& other) const {
    return is_rewritable() ? target_ == other.target_ : path_ == other.path_;
  }
  const std::filesystem::path& path() const { return path_; }

  /// A file is replaced atomically: a reader, or a crash, finds the old text or the new.
  void write(std::string_view text) const;

 private:
  [[noreturn]] void refuse(int error) const;

  std::filesystem::path path_;
  std::filesystem::path target_;  ///< The file behind any symbolic links.
};

}  // namespace flbench
