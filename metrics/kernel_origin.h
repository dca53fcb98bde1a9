// SPDX-License-Identifier: Apache-2.0
// Whether a GPU kernel is its author's own or a library's. The code that launched it decides. A
// name can count against a kernel, and never for it.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace flbench::metrics {

enum class Launcher {
  Library,  ///< PyTorch, cuBLAS, cuDNN and the like, whoever called them.
  Author,   ///< An extension, a kernel file, or the launcher of a JIT compiler such as Triton.
  Unknown,  ///< As for a node of a CUDA graph.
};

/// Whether this shared object is PyTorch's, or one of the vendor libraries.
bool is_kernel_library(std::string_view path);

/// From the shared object of each frame of a launch's call stack, innermost first. The launcher is
/// whoever called the CUDA runtime or driver. A frame of JIT-compiled code has an empty path.
Launcher launcher_of(std::span<const std::string> stack);

/// `name` is demangled.
bool is_own_kernel(std::string_view name, Launcher launcher);

/// The symbol itself if it is not a mangled C++ name.
std::string demangled(const std::string& symbol);

}  // namespace flbench::metrics
