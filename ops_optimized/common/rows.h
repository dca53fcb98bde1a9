// SPDX-License-Identifier: Apache-2.0
// The row skeleton of the device that this build is for. FLBENCH_ROW_KERNEL(op, Op) registers an
// optimized kernel; row_operator.h says what an Op supplies.
#pragma once

#ifdef FLBENCH_FOR_GPU
#include "ops_optimized/common/gpu/rows.cuh"
#define FLBENCH_ROWS ::flbench::gpu::rows
#else
#include "ops_optimized/common/cpu/rows.h"
#define FLBENCH_ROWS ::flbench::cpu::rows
#define FLBENCH_ROW_KERNEL(op, Operator) FLBENCH_CPU_KERNEL(op, FLBENCH_ROWS<Operator>)
#endif

#include "ops_optimized/common/registration.h"

/// Registers the kernel for 16-bit rows whose weight and bias are f32.
#define FLBENCH_F32_PARAMETERS_KERNEL(op, Operator) \
  FLBENCH_OPTIMIZED(op ":f32_parameters", FLBENCH_ROWS<::flbench::WithF32Columns<Operator>::Of>)
