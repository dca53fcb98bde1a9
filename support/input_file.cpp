// SPDX-License-Identifier: Apache-2.0
#include "support/input_file.h"

#include <fmt/format.h>
#include <iconv.h>
#include <rapidjson/encodedstream.h>

#include <cstring>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <vector>

namespace flbench {
namespace {

constexpr size_t MIB = size_t{1} << 20U;

/// RapidJSON goes by a byte-order mark, or by the zeros in two ASCII characters. It is shown the
/// first code unit twice, since a file's second may be missing or not ASCII.
rapidjson::UTFType encoding_of(std::string_view bytes) {
  const std::string head = fmt::format("{0}{0}", bytes.substr(0, 2));
  rapidjson::MemoryStream stream(head.data(), head.size());
  return rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream>(stream).GetType();
}

std::optional<std::string> to_utf8(std::string& bytes, const char* encoding) {
  std::string text(bytes.size() / 2 * 3, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return std::nullopt;
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(text.size() - out_left);
  return in_left == 0 ? std::optional(std::move(text)) : std::nullopt;
}

}  // namespace

std::string read_text(const std::filesystem::path& path, std::string_view kind, size_t max_mib) {
  const auto refuse = [&](std::string_view cause, std::string_view step) {
    return std::invalid_argument(
        fmt::format("cannot read {} '{}': {}; {}", kind, path.string(), cause, step));
  };
  const auto check_size = [&](size_t size) {
    if (size <= max_mib * MIB) return;
    throw refuse(fmt::format("it is over the limit of {} MiB", max_mib), "give a smaller file");
  };
  std::string bytes;
  std::error_code unknown;
  if (const size_t size = std::filesystem::file_size(path, unknown); !unknown) {
    check_size(size);
    bytes.reserve(size);
  }
  std::ifstream file(path, std::ios::binary);
  for (std::vector<char> piece(MIB / 16); file;) {
    file.read(piece.data(), static_cast<std::streamsize>(piece.size()));
    bytes.append(piece.data(), file.gcount());
    check_size(bytes.size());
    if (bytes.starts_with(std::string_view("\0\0", 2))) break;  // /dev/zero and its like
  }
  if (!file.is_open() || file.bad()) throw refuse(std::strerror(errno), "check the path");

  if (const rapidjson::UTFType encoding = encoding_of(bytes); encoding != rapidjson::kUTF8) {
    auto text = to_utf8(bytes, encoding == rapidjson::kUTF16LE ? "UTF-16LE" : "UTF-16BE");
    if (!text) throw refuse("its UTF-16 is broken or cut short", "copy it again");
    bytes = std::move(*text);
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  if (bytes.find('\0') != std::string::npos) throw refuse("it is not text", "save it as UTF-8");
  for (size_t at = 0; (at = bytes.find('\r', at)) != std::string::npos; ++at) {
    if (bytes[at + 1] != '\n') bytes[at] = '\n';
  }
  return bytes;
}

}  // namespace flbench
