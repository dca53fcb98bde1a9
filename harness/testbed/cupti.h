// SPDX-License-Identifier: Apache-2.0
// The little that the harness needs of CUPTI, spelt out, since not every CUDA Toolkit has cupti.h.
// The library is the one that PyTorch has loaded. tests/harness/test_cupti_layout.py compares this
// file with NVIDIA's headers.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <cstdint>

namespace flbench::harness::cupti {

/// The first version, as cuptiGetVersion() gives it, whose records may be laid out otherwise.
inline constexpr uint32_t UNKNOWN_VERSION = 140000;

inline constexpr int DRIVER_API = 1;
inline constexpr int RUNTIME_API = 2;
inline constexpr int API_ENTER = 0;
inline constexpr int API_EXIT = 1;

inline constexpr int MEMCPY = 1;
inline constexpr int MEMSET = 2;
inline constexpr int CONCURRENT_KERNEL = 10;
inline constexpr uint32_t FLUSH_FORCED = 1;

/// CUpti_CallbackData.
struct ApiCall {
  int site;
  const char* function;
  const void* arguments;
  const int* error;
  const void* unused[4];
  uint32_t correlation;
};

/// How every version of CUpti_ActivityMemcpy and CUpti_ActivityMemset begins.
struct MemoryRecord {
  int kind;
  uint32_t unused[3];
  uint64_t start;
  uint64_t end;
  uint32_t place[3];
  uint32_t correlation;
};

/// How CUpti_ActivityKernel9 and its successors begin.
struct KernelRecord {
  int kind;
  uint32_t unused[3];
  uint64_t start;
  uint64_t end;
  uint32_t configuration[15];
  uint32_t correlation;
  int64_t grid;
  const char* name;
};

/// Whether the function exists, and succeeded.
template <class... Args>
bool call(const char* name, Args... args) {
  void* function = dlsym(RTLD_DEFAULT, name);
  return function != nullptr && reinterpret_cast<int (*)(Args...)>(function)(args...) == 0;
}

}  // namespace flbench::harness::cupti
