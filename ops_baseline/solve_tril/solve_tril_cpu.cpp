// SPDX-License-Identifier: Apache-2.0
#include "ops_baseline/common/cpu.h"
// Built for that platform:
#include "ops_baseline/solve_tril/kernels.h"
