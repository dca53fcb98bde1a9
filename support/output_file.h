// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

namespace flbench {

/// Somewhere to put a result: a file, a pipe or device, or "-" for standard output.
/// Everything here throws std::invalid_argument.
class OutputFile {
 public:
  /// Checks that a write could succeed, and changes nothing. It refuses to replace one of the
  /// command's `inputs`, or source code, which any of those may include or import.
  explicit OutputFile(std::filesystem::path path, const std::vector<std::string>& inputs = {});

  /// Whether a later write replaces an earlier one: true for a file, false for a pipe.
  bool is_rewritable() const { return !target_.empty(); }
  bool is_standard_output() const { return path_ == "-"; }
  bool is_same_file(const OutputFile& other) const {
    return is_rewritable() ? target_ == other.target_ : path_ == other.path_;
  }
  const std::filesystem::path& path() const { return path_; }
  /// The file behind any symbolic links.
  const std::filesystem::path& target() const { return target_; }
  /// Whether a write would replace something.
  bool has_content() const;

  /// A file is replaced atomically: a reader, or a crash, finds the old text or the new.
  void write(std::string_view text) const;
  /// Adds to a file that has been written.
  void append(std::string_view text) const;

 private:
  void refuse_to_overwrite(const std::vector<std::string>& inputs) const;
  [[noreturn]] void refuse(int error) const;

  std::filesystem::path path_;
  std::filesystem::path target_;
};

}  // namespace flbench
