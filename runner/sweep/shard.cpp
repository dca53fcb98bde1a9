// SPDX-License-Identifier: Apache-2.0
#include "runner/sweep/shard.h"

#include <fmt/format.h>
#include <unistd.h>

#include <charconv>
#include <stdexcept>

#include "support/environment.h"

namespace flbench::runner {
namespace {

struct Launcher {
  const char* rank;
  const char* size;
  const char* local_rank;
};

/// torchrun comes first, as it may run under srun. SLURM_NTASKS would not do: a batch script sees
/// it though it runs once.
constexpr Launcher LAUNCHERS[] = {{"RANK", "WORLD_SIZE", "LOCAL_RANK"},
                                  {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"}};

/// After `srun -n4 --pty bash`, only the first task has a terminal to type a command into. A
/// further srun inherits the terminal's variable, but then this process is the task itself.
bool is_in_sruns_shell() {
  return !environment_value("SLURM_PTY_PORT").empty() && environment_value("SLURM_PROCID") == "0" &&
         environment_value("SLURM_TASK_PID") != std::to_string(getpid());
}

const Launcher* find_launcher() {
  for (const Launcher& launcher : LAUNCHERS) {
    if (std::string_view(launcher.rank).starts_with("SLURM") && is_in_sruns_shell()) continue;
    if (std::getenv(launcher.rank) != nullptr && std::getenv(launcher.size) != nullptr &&
        std::getenv(launcher.local_rank) != nullptr) {
      return &launcher;
    }
  }
  return nullptr;
}

std::optional<uint32_t> whole_number(std::string_view text) {
  uint32_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  return error == std::errc() && end == text.end() ? std::optional(value) : std::nullopt;
}

}  // namespace

Shard Shard::parse(const std::string& text) {
  if (const size_t slash = text.find('/'); slash != std::string::npos) {
    const auto index = whole_number(std::string_view(text).substr(0, slash));
    const auto count = whole_number(std::string_view(text).substr(slash + 1));
    if (index && count && *index < *count) return {*index, *count};
  }
  throw std::invalid_argument(fmt::format(
      "malformed shard '{}'; give --shard I/N with I from 0 to N-1, such as 0/4", text));
}

std::optional<Shard> Shard::from_launcher() {
  const Launcher* launcher = find_launcher();
  if (launcher == nullptr) return std::nullopt;
  const Shard shard =
      parse(fmt::format("{}/{}", std::getenv(launcher->rank), std::getenv(launcher->size)));
  return shard.count > 1 ? std::optional(shard) : std::nullopt;
}

std::string Shard::text() const {
  return fmt::format("{}/{}", index, count);
}

std::filesystem::path Shard::mark(const std::filesystem::path& path) const {
  return path.parent_path() / fmt::format("{}.shard-{}-of-{}{}", path.stem().string(), index, count,
                                          path.extension().string());
}

int local_rank() {
  const Launcher* launcher = find_launcher();
  if (launcher == nullptr) return 0;
  return static_cast<int>(whole_number(std::getenv(launcher->local_rank)).value_or(0) % INT32_MAX);
}

}  // namespace flbench::runner
