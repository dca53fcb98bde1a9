// SPDX-License-Identifier: Apache-2.0
// Makes a benchmark of each operator's spec.
#pragma once

#include "harness/operators/fixture.h"
#include "harness/registry.h"

namespace flbench::harness {

/// A variant that is not in the kernel table. It is handed the fixture of a case, and that of the
/// case's forward, which for a forward is the same one.
struct OuterVariant {
  std::string name;
  std::function<std::unique_ptr<Benchmark>(std::shared_ptr<Fixture> own,
                                           std::shared_ptr<Fixture> forward)>
      make;
};

/// `given` is for the forward's arguments.
std::unique_ptr<Family> make_operator_family(const spec::Operator& op,
                                             std::vector<OuterVariant> outer = {},
                                             GivenInputs given = {});

}  // namespace flbench::harness
