// SPDX-License-Identifier: Apache-2.0
// One way of solving a chapter's problem, as a kernel. It needs C++17 and nothing from PyTorch.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "flbench/kernel.h"

namespace flbench::chapters {

/// Measured or counted figures, by key, for the chapter's metric helper.
using Facts = std::map<std::string, double>;

/// A call has the problem's inputs and its one output, all contiguous and aligned.
class Technique {
 public:
  virtual ~Technique() = default;

  /// Before each timed call, outside the timing.
  virtual void prepare(const KernelCall& /*call*/) {}
  virtual KernelResult run(const KernelCall& call) = 0;
  /// After the last one.
  virtual Facts facts(const KernelCall& /*call*/) { return {}; }
};

struct Place {
  const char* problem;
  const char* platform;
  const char* variant;
};

/// These return true, so that they can initialize a static.
bool add_technique(Place place, std::unique_ptr<Technique> (*make)());

template <class T>
bool add_technique(Place place) {
  return add_technique(place, []() -> std::unique_ptr<Technique> { return std::make_unique<T>(); });
}

template <KernelResult (*FUNCTION)(const KernelCall&)>
bool add_kernel(Place place) {
  struct Stateless final : Technique {
    KernelResult run(const KernelCall& call) override { return FUNCTION(call); }
  };
  return add_technique<Stateless>(place);
}

}  // namespace flbench::chapters
