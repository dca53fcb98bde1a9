// SPDX-License-Identifier: Apache-2.0
#include "ops_baseline/common/gpu.cuh"
// Built for that platform:
#include "ops_baseline/rwkv7_mixing/kernels.h"
