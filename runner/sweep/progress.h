// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <string>

namespace flbench::runner {

/// One line on standard error that rewrites itself. Without a terminal, nothing is shown.
class Progress {
 public:
  Progress();
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  void show(size_t done, size_t total, const std::string& label) const;

 private:
  bool is_terminal_;
};

}  // namespace flbench::runner
