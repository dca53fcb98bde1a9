// SPDX-License-Identifier: Apache-2.0
// The row skeleton of the device that this build is for. FLBENCH_ROW_KERNEL(op, Op) registers an
// optimized kernel; row_operator.h says what an Op supplies.
#pragma once

#ifdef FLBENCH_FOR_GPU
#include "ops_optimized/common/gpu/rows.cuh"
#else
#include "ops_optimized/common/cpu/rows.h"
#define FLBENCH_ROW_KERNEL(op, Operator) FLBENCH_CPU_KERNEL(op, ::flbench::cpu::rows<Operator>)
#endif
