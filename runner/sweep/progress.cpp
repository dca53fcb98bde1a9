// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "support/text.h"

namespace flbench::runner {
namespace {

constexpr const char* CLEAR_LINE = "\r\x1b[K";

}  // namespace

Progress::Progress() {
  const char* terminal = std::getenv("TERM");
  is_terminal_ =
      isatty(STDERR_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
}

Progress::~Progress() {
  if (is_terminal_) std::fputs(CLEAR_LINE, stderr);
}

void Progress::show(size_t done, size_t total, const std::string& label) const {
  if (!is_terminal_) return;
  winsize size{};
  const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1;
  const std::string line = fmt::format("[{}/{}] {}", done + 1, total, text::printable(label));
  std::fputs(fmt::format("{}{:.{}}", CLEAR_LINE, line, is_known ? size.ws_col - 1 : 79).c_str(),
             stderr);
}

}  // namespace flbench::runner
