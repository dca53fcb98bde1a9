// SPDX-License-Identifier: Apache-2.0
#include "backends/platforms/machine.h"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <map>
#include <sstream>

namespace flbench::machine {
namespace {

namespace fs = std::filesystem;

constexpr int64_t KIB = 1024;

template <class T>
std::optional<T> first_value(const fs::path& path) {
  T value{};
  return std::ifstream(path) >> value ? std::optional(value) : std::nullopt;
}

/// The rest of the first line that starts with `key`, without the separator.
std::string field(const fs::path& path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (!line.starts_with(key)) continue;
    return line.substr(std::min(line.size(), line.find_first_not_of(" \t:", key.size())));
  }
  return "";
}

int64_t number_field(const fs::path& path, std::string_view key) {
  int64_t value = 0;
  std::istringstream(field(path, key)) >> value;
  return value;
}

cpu_set_t affinity() {
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  sched_getaffinity(0, sizeof(cpus), &cpus);
  return cpus;
}

}  // namespace

std::string cpu_name() {
  const std::string name = field("/proc/cpuinfo", "model name");
  return name.empty() ? "unknown CPU" : name;
}

int visible_cpus() {
  const cpu_set_t cpus = affinity();
  return std::max(1, CPU_COUNT(&cpus));
}

std::optional<double> cpu_quota(const fs::path& cgroup) {
  double quota = 0;
  double period = 0;
  if (!(std::ifstream(cgroup / "cpu.max") >> quota >> period)) {  // version 1, or no limit
    quota = first_value<double>(cgroup / "cpu/cpu.cfs_quota_us").value_or(0);
    period = first_value<double>(cgroup / "cpu/cpu.cfs_period_us").value_or(0);
  }
  return quota > 0 && period > 0 ? std::optional(quota / period) : std::nullopt;
}

int64_t throttled_periods(const fs::path& cgroup) {
  for (const char* name : {"cpu.stat", "cpu/cpu.stat"}) {
    std::ifstream file(cgroup / name);
    std::string key;
    for (int64_t count = 0; file >> key >> count;) {
      if (key == "nr_throttled") return count;
    }
  }
  return 0;
}

int64_t last_level_cache_bytes() {
  constexpr int64_t ASSUMED_WHEN_HIDDEN = 64 * KIB * KIB;
  const cpu_set_t cpus = affinity();
  std::map<std::string, int64_t> bytes_by_sharers;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus)) continue;
    for (int index = 4; index >= 0; --index) {
      const fs::path cache = fmt::format("/sys/devices/system/cpu/cpu{}/cache/index{}", cpu, index);
      if (const auto kib = first_value<int64_t>(cache / "size")) {
        bytes_by_sharers[first_value<std::string>(cache / "shared_cpu_list").value_or("")] =
            *kib * KIB;
        break;
      }
    }
  }
  int64_t total = 0;
  for (const auto& [sharers, bytes] : bytes_by_sharers) total += bytes;
  return total > 0 ? total : ASSUMED_WHEN_HIDDEN;
}

int64_t available_memory_bytes() {
  int64_t bytes = number_field("/proc/meminfo", "MemAvailable") * KIB;
  if (bytes == 0) bytes = std::numeric_limits<int64_t>::max();
  const fs::path cgroup = "/sys/fs/cgroup";
  if (const auto limit = first_value<int64_t>(cgroup / "memory.max")) {
    bytes = std::min(bytes, *limit - number_field(cgroup / "memory.stat", "anon "));
  }
  if (const auto limit = first_value<int64_t>(cgroup / "memory/memory.limit_in_bytes")) {
    bytes = std::min(bytes, *limit - number_field(cgroup / "memory/memory.stat", "total_rss "));
  }
  return bytes;
}

}  // namespace flbench::machine
