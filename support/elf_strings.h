// SPDX-License-Identifier: Apache-2.0
#pragma once

#include <filesystem>
#include <string_view>

namespace flbench {

/// Whether the .rodata section of a 64-bit ELF file has this NUL-terminated string. False if the
/// file cannot be read as such.
bool elf_has_string(const std::filesystem::path& file, std::string_view text);

}  // namespace flbench
