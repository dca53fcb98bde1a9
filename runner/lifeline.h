// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <array>

namespace flbench::runner {

/// Ends a child's whole process group when this object goes, or this process dies in any way. It is
/// a pipe that nothing writes to: Linux signals the group when the last writer closes it.
class Lifeline {
 public:
  /// Before the fork. Throws std::system_error.
  Lifeline();
  Lifeline(const Lifeline&) = delete;
  Lifeline& operator=(const Lifeline&) = delete;
  ~Lifeline();

  /// In the child, after the fork. It gets a session of its own, so Ctrl-C reaches the parent
  /// alone.
  void hold() const;

 private:
  std::array<int, 2> ends_{};
  int parent_;
};

}  // namespace flbench::runner
