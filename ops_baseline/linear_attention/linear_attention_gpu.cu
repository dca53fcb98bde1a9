// SPDX-License-Identifier: Apache-2.0
#include "ops_baseline/common/gpu.cuh"
#include "ops_spec/linear_attention/packing_check.cuh"
// Built for that platform:
#include "ops_baseline/linear_attention/kernels.h"
