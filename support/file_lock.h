// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "support/output_file.h"

namespace flbench {

/// Locks an output against other commands while this object lives. The lock is on a hidden file
/// beside it, since the output itself is replaced at each write.
class FileLock {
 public:
  /// Throws std::invalid_argument if another command holds the lock. A pipe is not locked.
  explicit FileLock(const OutputFile& file);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  std::filesystem::path lock_;
  int descriptor_ = -1;
};

}  // namespace flbench
