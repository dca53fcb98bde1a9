// SPDX-License-Identifier: Apache-2.0
#include "support/elf_strings.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string>

namespace flbench {
namespace {

template <class Header>
Header elf_header_at(std::ifstream& file, uint64_t offset) {
  Header header{};
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(reinterpret_cast<char*>(&header), sizeof(header));
  return header;
}

/// In blocks, since the section may have hundreds of megabytes.
bool section_has(std::ifstream& file, const Elf64_Shdr& section, const std::string& wanted) {
  constexpr uint64_t BLOCK_BYTES = 1 << 20;
  std::string block;
  for (uint64_t done = 0; done < section.sh_size; done += BLOCK_BYTES) {
    block.resize(std::min(BLOCK_BYTES + wanted.size(), section.sh_size - done));
    file.seekg(static_cast<std::streamoff>(section.sh_offset + done));
    if (!file.read(block.data(), std::ssize(block))) return false;
    if (memmem(block.data(), block.size(), wanted.data(), wanted.size()) != nullptr) return true;
  }
  return false;
}

}  // namespace

bool elf_has_string(const std::filesystem::path& file, std::string_view text) {
  std::ifstream stream(file, std::ios::binary);
  const auto elf = elf_header_at<Elf64_Ehdr>(stream, 0);
  if (std::memcmp(elf.e_ident, ELFMAG, SELFMAG) != 0 || elf.e_ident[EI_CLASS] != ELFCLASS64)
    return false;
  const auto section_at = [&](uint64_t index) {
    return elf_header_at<Elf64_Shdr>(stream, elf.e_shoff + index * sizeof(Elf64_Shdr));
  };
  const uint64_t names = section_at(elf.e_shstrndx).sh_offset;
  for (uint64_t index = 0; index < elf.e_shnum && stream; ++index) {
    const Elf64_Shdr section = section_at(index);
    std::string name;
    stream.seekg(static_cast<std::streamoff>(names + section.sh_name));
    std::getline(stream, name, '\0');
    if (name == ".rodata") return section_has(stream, section, std::string(text) + '\0');
  }
  return false;
}

}  // namespace flbench
