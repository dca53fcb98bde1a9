// SPDX-License-Identifier: Apache-2.0
// Redirects the calls that loaded ELF objects make to a shared library's function. Unlike
// LD_PRELOAD, it works in a process that is already running, such as a notebook's.
#pragma once

#include <span>

namespace flbench::harness {

struct Redirection {
  const char* symbol;
  void* from;
  void* to;
};

/// The code that the dynamic linker binds calls of `symbol` to. dlsym may give an executable's PLT
/// stub instead, which would lead a redirected call back to itself.
void* definition_of(const char* symbol);

/// Rewrites the global offset table of every loaded object.
void redirect_imports(std::span<const Redirection> redirections);

/// It grows whenever an object is loaded.
unsigned long long objects_loaded();

}  // namespace flbench::harness
