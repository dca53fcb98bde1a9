// SPDX-License-Identifier: Apache-2.0
#include "harness/timing/load_watch.h"

#include <sched.h>
#include <unistd.h>

#include <fstream>
#include <sstream>

namespace flbench::harness {
namespace {

/// In CPUs, well over what a system's daemons and interrupts take.
constexpr double NOTABLE_LOAD = 0.15;

}  // namespace

double LoadWatch::own_or_idle_us() {
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof(allowed), &allowed);
  double idle_ticks = 0;
  std::ifstream file("/proc/stat");
  std::string line;
  std::getline(file, line);  // the sum of all CPUs
  while (std::getline(file, line) && line.starts_with("cpu")) {
    size_t cpu = 0;
    std::array<double, 5> ticks{};  // user, nice, system, idle, waiting for I/O
    std::istringstream fields(line.substr(3));
    fields >> cpu;
    for (double& count : ticks) fields >> count;
    if (CPU_ISSET(cpu, &allowed)) idle_ticks += ticks[3] + ticks[4];
  }
  return 1e6 * (static_cast<double>(std::clock()) / CLOCKS_PER_SEC +
                idle_ticks / static_cast<double>(sysconf(_SC_CLK_TCK)));
}

bool LoadWatch::is_machine_shared() const {
  const int cpus = machine::visible_cpus();
  const double others = cpus - (own_or_idle_us() - start_us_) / clock_.us();
  return others > NOTABLE_LOAD || machine::throttled_periods() > throttled_at_start_;
}

}  // namespace flbench::harness
