// SPDX-License-Identifier: Apache-2.0
// A variant of a chapter, as the harness drives it.
#pragma once

#include "chapters/common/cpp/definition.h"
#include "harness/registry.h"

namespace flbench::chapters {

/// On `place`, which is the backing device or the meta device.
Tensors draw_inputs(const Problem& problem, const std::string& shape, c10::Device backing,
                    c10::Device place, uint32_t seed);

/// One for each variant. They share their inputs and references.
std::vector<std::unique_ptr<harness::Benchmark>> make_benchmarks(const Problem& problem,
                                                                 const std::string& shape,
                                                                 const harness::Words& variants,
                                                                 c10::Device backing);

}  // namespace flbench::chapters
