// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <map>
#include <optional>
#include <string>

#include "backends/platforms/manifest.h"

namespace flbench {

/// The variables that a process which measures starts with. One with no value is unset.
inline std::map<std::string, std::optional<std::string>> pinned_environment(
    const Manifest& platform) {
  std::map<std::string, std::optional<std::string>> variables;
  // Libraries read these as they load, and they would change what is measured.
  for (const char* name :
       {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE", "ONEDNN_DEFAULT_FPMATH_MODE",
        "DNNL_DEFAULT_FPMATH_MODE", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF",
        "PYTORCH_NO_CUDA_MEMORY_CACHING", "CUDA_LAUNCH_BLOCKING"}) {
    variables[name] = std::nullopt;
  }
  for (const auto& [name, value] : platform.pins) variables[name] = value;
  return variables;
}

}  // namespace flbench
