// SPDX-License-Identifier: Apache-2.0
#pragma once

namespace flbench::chapters::streams {

/// Each element is added up this many times, with this decay. That takes about as long as a copy.
constexpr int STEPS = 2048;
constexpr float DECAY = 1 - 0x1p-10F;

}  // namespace flbench::chapters::streams
