// SPDX-License-Identifier: Apache-2.0
#include "support/output_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <stdexcept>

namespace flbench {
namespace {

namespace fs = std::filesystem;

/// These return 0 or an errno.
int write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor, text.data(), text.size());
    if (written < 0 && errno != EINTR) return errno;
    text.remove_prefix(std::max<ssize_t>(written, 0));
  }
  return 0;
}

int write_to(const fs::path& path, int flags, std::string_view text) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CLOEXEC | flags, 0666);
  if (descriptor < 0) return errno;
  int error = write_all(descriptor, text);
  if (error == 0 && !text.empty() && fdatasync(descriptor) != 0 && errno != EINVAL) error = errno;
  if (close(descriptor) != 0 && error == 0) error = errno;
  return error;
}

/// Makes a new file beside `target`.
int write_beside(const fs::path& target, std::string_view text, fs::path& temporary) {
  for (int attempt = 0;; ++attempt) {
    temporary = target.parent_path() / fmt::format(".flbench-{}-{}.tmp", getpid(), attempt);
    if (const int error = write_to(temporary, O_CREAT | O_EXCL, text); error != EEXIST)
      return error;
  }
}

}  // namespace

OutputFile::OutputFile(fs::path path, const std::vector<std::string>& inputs)
    : path_(std::move(path)) {
  if (is_standard_output()) return;
  if (path_.empty()) refuse(ENOENT);
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (!fs::status_known(status)) refuse(error.value());
  if (fs::is_directory(status) || !path_.has_filename()) refuse(EISDIR);
  if (fs::exists(status) && access(path_.c_str(), W_OK) != 0) refuse(errno);
  if (fs::exists(status) && !fs::is_regular_file(status)) return;

  target_ = fs::absolute(path_);
  while (fs::is_symlink(target_, error))
    target_ = target_.parent_path() / fs::read_symlink(target_);
  target_ = fs::weakly_canonical(target_);
  if (fs::exists(status)) refuse_to_overwrite(inputs);
  fs::path temporary;
  if (const int failure = write_beside(target_, "", temporary)) refuse(failure);
  unlink(temporary.c_str());
}

void OutputFile::refuse_to_overwrite(const std::vector<std::string>& inputs) const {
  static const std::set<fs::path> sources = {".c",   ".cc", ".cpp", ".cu",   ".cuh",  ".h",
                                             ".hpp", ".py", ".so",  ".conf", ".yaml", ".yml"};
  const bool is_input = std::ranges::any_of(inputs, [&](const std::string& input) {
    std::error_code absent;
    return fs::equivalent(input, target_, absent);
  });
  if (!is_input && !sources.contains(target_.extension())) return;
  throw std::invalid_argument(fmt::format("the output '{}' is {}; name another file",
                                          path_.string(),
                                          is_input ? "also an input" : "a source file"));
}

bool OutputFile::has_content() const {
  std::error_code absent;
  return fs::file_size(target_, absent) > 0 && !absent;
}

void OutputFile::append(std::string_view text) const {
  if (const int error = write_to(target_, O_APPEND, text)) refuse(error);
}

void OutputFile::write(std::string_view text) const {
  int error = 0;
  if (is_standard_output()) {
    error = write_all(STDOUT_FILENO, text);
  } else if (!is_rewritable()) {
    error = write_to(path_, 0, text);
  } else {
    fs::path temporary;
    error = write_beside(target_, text, temporary);
    if (struct stat old{}; stat(target_.c_str(), &old) == 0) chmod(temporary.c_str(), old.st_mode);
    if (error == 0 && rename(temporary.c_str(), target_.c_str()) != 0) error = errno;
    if (error != 0) unlink(temporary.c_str());
  }
  if (error != 0) refuse(error);
}

void OutputFile::refuse(int error) const {
  throw std::invalid_argument(fmt::format(
      "cannot write '{}': {}; name a file in a folder that exists, has room and is writable",
      path_.string(), std::strerror(error)));
}

}  // namespace flbench
