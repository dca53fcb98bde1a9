// SPDX-License-Identifier: Apache-2.0
// The elementwise skeleton of the device that this build is for. `elementwise<Op>` is a kernel;
// gpu/elementwise.cuh says what an Op supplies.
#pragma once

#include "ops_optimized/common/polynomial.h"
#include "ops_optimized/common/registration.h"

#ifdef FLBENCH_FOR_GPU
#include "ops_optimized/common/gpu/elementwise.cuh"
namespace flbench {
using gpu::elementwise;
}
#else
#include "ops_optimized/common/cpu/elementwise.h"
namespace flbench {
using cpu::elementwise;
}
#endif
