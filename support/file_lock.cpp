// SPDX-License-Identifier: Apache-2.0
#include "support/file_lock.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>

namespace flbench {
namespace {

bool is_still_at(const std::filesystem::path& path, int descriptor) {
  struct stat named{};
  struct stat held{};
  return stat(path.c_str(), &named) == 0 && fstat(descriptor, &held) == 0 &&
         named.st_ino == held.st_ino;
}

}  // namespace

FileLock::FileLock(const OutputFile& file) {
  if (!file.is_rewritable()) return;
  lock_ = file.target().parent_path() / ("." + file.target().filename().string() + ".lock");
  while (true) {
    descriptor_ = open(lock_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor_ < 0) {
      throw std::invalid_argument(fmt::format("cannot write '{}': {}; name another output",
                                              lock_.string(), std::strerror(errno)));
    }
    // Any other error is a file system without locks, which is no reason to refuse.
    if (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      close(descriptor_);
      throw std::invalid_argument(
          fmt::format("another flbench is writing '{}'; wait for it, or name another file",
                      file.path().string()));
    }
    if (is_still_at(lock_, descriptor_)) return;
    close(descriptor_);  // its last owner removed it meanwhile
  }
}

FileLock::~FileLock() {
  if (descriptor_ < 0) return;
  unlink(lock_.c_str());
  close(descriptor_);
}

}  // namespace flbench
