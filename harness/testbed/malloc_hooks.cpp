// SPDX-License-Identifier: Apache-2.0
#include "harness/testbed/malloc_hooks.h"

#include <sys/mman.h>

#include <utility>
#include <vector>

#include "harness/testbed/allocation_watch.h"
#include "harness/testbed/import_table.h"

namespace flbench::harness {
namespace {

/// The function that a hook stands in for, which may be a preloaded allocator's.
template <auto HOOK>
decltype(HOOK) original = nullptr;

void* counted_block(void* data, size_t bytes) {
  AllocationWatch::raw_allocated(data, bytes);
  return data;
}

void* hook_malloc(size_t bytes) {
  return counted_block(original<hook_malloc>(bytes), bytes);
}

void* hook_calloc(size_t count, size_t bytes) {
  return counted_block(original<hook_calloc>(count, bytes), count * bytes);
}

void* hook_realloc(void* data, size_t bytes) {
  AllocationWatch::raw_freed(data);
  return counted_block(original<hook_realloc>(data, bytes), bytes);
}

void* hook_aligned_alloc(size_t alignment, size_t bytes) {
  return counted_block(original<hook_aligned_alloc>(alignment, bytes), bytes);
}

void* hook_memalign(size_t alignment, size_t bytes) {
  return counted_block(original<hook_memalign>(alignment, bytes), bytes);
}

int hook_posix_memalign(void** data, size_t alignment, size_t bytes) {
  const int error = original<hook_posix_memalign>(data, alignment, bytes);
  if (error == 0) counted_block(*data, bytes);
  return error;
}

void hook_free(void* data) {
  AllocationWatch::raw_freed(data);
  original<hook_free>(data);
}

void* hook_mmap(void* address, size_t bytes, int access, int flags, int file, off_t offset) {
  void* data = original<hook_mmap>(address, bytes, access, flags, file, offset);
  const bool is_memory = (flags & MAP_ANONYMOUS) != 0 && access != PROT_NONE;
  return data != MAP_FAILED && is_memory ? counted_block(data, bytes) : data;
}

int hook_munmap(void* data, size_t bytes) {
  AllocationWatch::raw_freed(data);
  return original<hook_munmap>(data, bytes);
}

template <auto HOOK>
Redirection to_hook(const char* symbol) {
  void* definition = definition_of(symbol);
  original<HOOK> = reinterpret_cast<decltype(HOOK)>(definition);
  return {symbol, definition, reinterpret_cast<void*>(HOOK)};
}

const std::vector<Redirection>& to_hooks() {
  static const auto& all = *new std::vector{
      to_hook<hook_malloc>("malloc"),     to_hook<hook_calloc>("calloc"),
      to_hook<hook_realloc>("realloc"),   to_hook<hook_aligned_alloc>("aligned_alloc"),
      to_hook<hook_memalign>("memalign"), to_hook<hook_posix_memalign>("posix_memalign"),
      to_hook<hook_free>("free"),         to_hook<hook_mmap>("mmap"),
      to_hook<hook_mmap>("mmap64"),       to_hook<hook_munmap>("munmap")};
  return all;
}

}  // namespace

void MallocHooks::install() {
  const std::vector<Redirection>& hooks = to_hooks();
  const unsigned long long loaded = objects_loaded();
  if (std::exchange(objects_hooked_, loaded) != loaded) redirect_imports(hooks);
}

void MallocHooks::remove() {
  if (std::exchange(objects_hooked_, 0) == 0) return;
  std::vector<Redirection> back = to_hooks();
  for (Redirection& redirection : back) std::swap(redirection.from, redirection.to);
  redirect_imports(back);
}

}  // namespace flbench::harness
