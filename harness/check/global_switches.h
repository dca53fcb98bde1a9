// SPDX-License-Identifier: Apache-2.0
// The settings of a process or thread that change how fast or how exactly every kernel runs.
#pragma once

#include <c10/core/Device.h>

#include <functional>
#include <string>
#include <vector>

namespace flbench::harness {

class GlobalSwitches {
 public:
  /// Turns off TF32 and reduced-precision sums, and remembers every switch as it then is.
  explicit GlobalSwitches(c10::Device device, bool watches_stream = true);

  /// Puts them all back, and returns the names of those that had changed.
  std::string restore() const;

 private:
  template <class Get, class Set>
  void watch(const char* name, Get get, Set set);

  /// Each puts one switch back, and returns whether it had to.
  std::vector<std::pair<const char*, std::function<bool()>>> restorers_;
};

}  // namespace flbench::harness
