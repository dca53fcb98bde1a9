// SPDX-License-Identifier: Apache-2.0
#include "ops_baseline/common/gpu.cuh"
#include "ops_spec/attention/index_checks.cuh"
// Built for that platform:
#include "ops_baseline/attention/kernels.h"
