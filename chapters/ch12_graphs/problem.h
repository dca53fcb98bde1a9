// SPDX-License-Identifier: Apache-2.0
#pragma once

namespace flbench::chapters::graphs {

/// An even number, so that the last step writes the output.
constexpr int STEPS = 200;

}  // namespace flbench::chapters::graphs
