// SPDX-License-Identifier: Apache-2.0
#include "support/input_file.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

namespace flbench {
namespace {

/// The text of a file with these bytes, or the message that refuses it.
std::string text_of_file(const std::string& bytes) {
  const std::string path = testing::TempDir() + "flbench-input-" + std::to_string(getpid());
  std::ofstream(path, std::ios::binary) << bytes;
  std::string text;
  try {
    text = read_text(path, "file", 1);
  } catch (const std::invalid_argument& error) {
    text = error.what();
  }
  std::filesystem::remove(path);
  return text;
}

std::string utf16(const std::u16string& text, bool is_big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    for (const int shift : {is_big_endian ? 8 : 0, is_big_endian ? 0 : 8})
      bytes += static_cast<char>(unit >> shift);
  }
  return bytes;
}

TEST(InputFile, UnicodeIsReadWithOrWithoutAByteOrderMark) {
  const std::pair<std::string, std::u16string> texts[] = {
      {"", u""}, {"#", u"#"}, {"#注释\n", u"#注释\n"}, {"gélu 🚀", u"gélu 🚀"}};
  for (const auto& [narrow, wide] : texts) {
    EXPECT_EQ(text_of_file(narrow), narrow);
    EXPECT_EQ(text_of_file("\xEF\xBB\xBF" + narrow), narrow);
    for (const bool is_big_endian : {false, true}) {
      EXPECT_EQ(text_of_file(utf16(wide, is_big_endian)), narrow);
      EXPECT_EQ(text_of_file(utf16(u"\uFEFF" + wide, is_big_endian)), narrow);
    }
  }
}

TEST(InputFile, LegacyBytesAreKeptAndLinesEndInLineFeeds) {
  EXPECT_EQ(text_of_file("# caf\xE9\rx\r\n"), "# caf\xE9\nx\r\n");
}

TEST(InputFile, DamageIsNamed) {
  const std::string rocket = utf16(u"a🚀", false);
  for (const size_t size : {3, 4, 5})
    EXPECT_NE(text_of_file(rocket.substr(0, size)).find("UTF-16 is broken"), std::string::npos);
  for (const std::string& bytes : {std::string("ab\0c", 4), std::string(4, '\0')})
    EXPECT_NE(text_of_file(bytes).find("not text"), std::string::npos);
}

}  // namespace
}  // namespace flbench
