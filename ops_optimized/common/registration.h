// SPDX-License-Identifier: Apache-2.0
// A file of ops_optimized/ whose name ends in neither _cpu.cpp nor _aten.cpp is built for each of
// the CPU's instruction sets, and for the GPU with FLBENCH_FOR_GPU defined.
#pragma once

/// Registers `function` as the optimized kernel of `op`, for the device that this build is for.
#ifdef FLBENCH_FOR_GPU
#define FLBENCH_OPTIMIZED(op, function) \
  FLBENCH_KERNEL(op, FLBENCH_GPU_PLATFORM, "optimized", function)
#else
#define FLBENCH_OPTIMIZED(op, function) FLBENCH_CPU_KERNEL(op, function)
#endif
