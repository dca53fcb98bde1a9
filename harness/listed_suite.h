// SPDX-License-Identifier: Apache-2.0
#pragma once

#include "harness/suite.h"

namespace flbench::harness {

/// A suite that cannot make a case to order: chosen values only pick among the cases that it lists.
class ListedSuite : public Suite {
 public:
  /// What to do about a value that none of its cases has.
  virtual std::string advice() const = 0;
};

}  // namespace flbench::harness
