// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "support/output_file.h"

namespace flbench {

/// Keeps other commands from an output while this object lives. The lock is on a hidden file beside
/// it, since the output itself is replaced at each write.
class FileClaim {
 public:
  /// Throws std::invalid_argument if another command has the output. A pipe needs no claim.
  explicit FileClaim(const OutputFile& file);
  FileClaim(const FileClaim&) = delete;
  FileClaim& operator=(const FileClaim&) = delete;
  ~FileClaim();

 private:
  std::filesystem::path lock_;
  int descriptor_ = -1;
};

}  // namespace flbench
