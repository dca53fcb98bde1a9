// SPDX-License-Identifier: Apache-2.0
#include "harness/testbed/import_table.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace flbench::harness {
namespace {

template <class T>
T* pointer_to(uintptr_t address) {
  return reinterpret_cast<T*>(address);  // NOLINT(performance-no-int-to-ptr)
}

class LoadedObject {
 public:
  explicit LoadedObject(const dl_phdr_info& info)
      : base_(info.dlpi_addr), segments_(info.dlpi_phdr, info.dlpi_phnum) {}

  void redirect(std::span<const Redirection> redirections) const {
    const auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
    const auto* names = table<char>(DT_STRTAB);
    for (const bool is_plt : {true, false}) {
      for (const Elf64_Rela& relocation : relocations(is_plt)) {
        if (ELF64_R_SYM(relocation.r_info) == 0) continue;
        const Elf64_Sym& symbol = symbols[ELF64_R_SYM(relocation.r_info)];
        if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT) continue;
        const uintptr_t slot = base_ + relocation.r_offset;
        void* target = nullptr;
        std::memcpy(static_cast<void*>(&target), pointer_to<void>(slot), sizeof(target));
        const bool is_unbound = is_plt && symbol.st_shndx == SHN_UNDEF && contains(target);
        for (const auto& [name, from, to] : redirections) {
          if ((target == from || is_unbound) && std::strcmp(names + symbol.st_name, name) == 0)
            store(slot, to);
        }
      }
    }
  }

 private:
  uintptr_t dynamic_entry(Elf64_Sxword tag) const {
    const auto segment = std::ranges::find(segments_, Elf64_Word{PT_DYNAMIC}, &Elf64_Phdr::p_type);
    if (segment == segments_.end()) return 0;
    const auto* entry = pointer_to<const Elf64_Dyn>(base_ + segment->p_vaddr);
    while (entry->d_tag != DT_NULL && entry->d_tag != tag) ++entry;
    return entry->d_tag == tag ? entry->d_un.d_val : 0;
  }

  /// glibc has already added the base address.
  template <class T>
  const T* table(Elf64_Sxword tag) const {
    return pointer_to<const T>(dynamic_entry(tag));
  }

  /// Without the relative ones at the start, which are most and name no symbol.
  std::span<const Elf64_Rela> relocations(bool is_plt) const {
    const std::span all(table<Elf64_Rela>(is_plt ? DT_JMPREL : DT_RELA),
                        dynamic_entry(is_plt ? DT_PLTRELSZ : DT_RELASZ) / sizeof(Elf64_Rela));
    return all.subspan(is_plt ? 0 : dynamic_entry(DT_RELACOUNT));
  }

  bool contains(const void* address) const {
    const uintptr_t offset = reinterpret_cast<uintptr_t>(address) - base_;
    return std::ranges::any_of(segments_, [&](const Elf64_Phdr& segment) {
      return segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz;
    });
  }

  /// The dynamic linker has made the whole pages of the RELRO segment read-only.
  void store(uintptr_t slot, void* value) const {
    const auto page_bytes = static_cast<uintptr_t>(getpagesize());
    const auto page_of = [&](uintptr_t address) { return address & -page_bytes; };
    const bool is_read_only = std::ranges::any_of(segments_, [&](const Elf64_Phdr& segment) {
      const uintptr_t start = base_ + segment.p_vaddr;
      return segment.p_type == PT_GNU_RELRO && page_of(start) <= slot &&
             slot < page_of(start + segment.p_memsz);
    });
    void* page = pointer_to<void>(page_of(slot));
    if (is_read_only && mprotect(page, page_bytes, PROT_READ | PROT_WRITE) != 0) return;
    *pointer_to<void* volatile>(slot) = value;
    if (is_read_only) mprotect(page, page_bytes, PROT_READ);
  }

  uintptr_t base_;
  std::span<const Elf64_Phdr> segments_;
};

/// Null unless this very object defines it.
void* definition_in(const link_map& object, const char* symbol) {
  void* handle =
      dlopen(object.l_prev == nullptr ? nullptr : object.l_name, RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return nullptr;
  void* address = dlsym(handle, symbol);
  dlclose(handle);
  Dl_info info{};
  void* owner = nullptr;
  void* entry = nullptr;
  dladdr1(address, &info, &owner, RTLD_DL_LINKMAP);
  dladdr1(address, &info, &entry, RTLD_DL_SYMENT);
  const bool is_defined = entry != nullptr && static_cast<Elf64_Sym*>(entry)->st_shndx != SHN_UNDEF;
  return owner == &object && is_defined ? address : nullptr;
}

}  // namespace

void* definition_of(const char* symbol) {
  for (const link_map* object = _r_debug.r_map; object != nullptr; object = object->l_next) {
    if (void* address = definition_in(*object, symbol)) return address;
  }
  return nullptr;
}

void redirect_imports(std::span<const Redirection> redirections) {
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        LoadedObject(*info).redirect(*static_cast<std::span<const Redirection>*>(data));
        return 0;
      },
      &redirections);
}

unsigned long long objects_loaded() {
  unsigned long long count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* info, size_t /*size*/, void* data) {
        *static_cast<unsigned long long*>(data) = info->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

}  // namespace flbench::harness
