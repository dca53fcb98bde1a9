// SPDX-License-Identifier: Apache-2.0
// What this CPU can compute natively.
#pragma once

namespace flbench {

/// Without them, PyTorch's bf16 GEMM is many times slower than its f32 GEMM.
inline bool cpu_has_bf16_instructions() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

}  // namespace flbench
