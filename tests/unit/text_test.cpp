// SPDX-License-Identifier: Apache-2.0
#include "support/text.h"

#include <gtest/gtest.h>

#include <array>
#include <cstdio>
#include <random>

#include "support/digest.h"

namespace flbench::text {
namespace {

std::string random_bytes(std::mt19937& random) {
  std::string bytes(random() % 12, ' ');
  for (char& byte : bytes) byte = static_cast<char>(1 + random() % 255);
  return bytes;
}

TEST(Text, PrintableHasNoControlCharacters) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    for (const unsigned char byte : printable(random_bytes(random))) {
      ASSERT_TRUE(byte >= ' ' && byte != 0x7f);
    }
  }
  EXPECT_EQ(printable("gélu"), "gélu");
}

TEST(Text, AShellReadsBackEveryWord) {
  const std::vector<std::string> words = {"",  "a b", "it's", "$HOME", "`true`", "*",
                                          "~", "a;b", "#",    "\\",    "\n"};
  std::vector<std::string> command = {"printf", "<%s>"};
  std::string expected;
  for (const std::string& word : words) {
    command.push_back(word);
    expected += "<" + word + ">";
  }
  // NOLINTNEXTLINE(bugprone-command-processor): the shell is the judge of the quoting
  FILE* pipe = popen(shell_command(command).c_str(), "r");
  std::array<char, 256> output{};
  const size_t size = std::fread(output.data(), 1, output.size(), pipe);
  pclose(pipe);
  EXPECT_EQ(std::string(output.data(), size), expected);
}

TEST(Text, CsvFieldsAreNeverFormulas) {
  for (const char* formula : {"=1", "+1", "-1", "@a"}) {
    EXPECT_NE(csv_field(formula).find(std::string("'") + formula), std::string::npos);
  }
  EXPECT_EQ(csv_field("a,\"b\""), "\"a,\"\"b\"\"\"");
}

TEST(Digest, IsTheSameInEveryBuild) {
  EXPECT_EQ(digest(""), "ef46db3751d8e999");
  EXPECT_EQ(digest("abc"), "44bc2cf5ad770999");
}

}  // namespace
}  // namespace flbench::text
