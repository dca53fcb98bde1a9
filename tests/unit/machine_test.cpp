// SPDX-License-Identifier: Apache-2.0
#include "backends/platforms/machine.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "backends/platforms/nvml.h"
#include "backends/platforms/platform.h"

namespace flbench {
namespace {

using Files = std::map<std::string, std::string>;

auto read_cgroup(const Files& files, auto reader) {
  const std::filesystem::path root = testing::TempDir() + "cgroup-" + std::to_string(getpid());
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << "\n";
  }
  const auto value = reader(root);
  std::filesystem::remove_all(root);
  return value;
}

std::optional<double> quota_of(const Files& files) {
  return read_cgroup(files, machine::cpu_quota);
}

TEST(Quota, CountsOnlyThePeriodsThatItCutShort) {
  const std::string stat = "nr_periods 90\nnr_throttled 7\nthrottled_usec 1200";
  EXPECT_EQ(read_cgroup({{"cpu.stat", stat}}, machine::throttled_periods), 7);
  EXPECT_EQ(read_cgroup({{"cpu/cpu.stat", stat}}, machine::throttled_periods), 7);
  EXPECT_EQ(read_cgroup({{"cpu.max", "150000 100000"}}, machine::throttled_periods), 0);
}

TEST(Quota, IsReadFromBothVersionsOfCgroups) {
  EXPECT_EQ(quota_of({{"cpu.max", "150000 100000"}}), 1.5);
  EXPECT_EQ(quota_of({{"cpu/cpu.cfs_quota_us", "200000"}, {"cpu/cpu.cfs_period_us", "100000"}}), 2);
}

TEST(Quota, IsAbsentWithoutALimit) {
  EXPECT_FALSE(quota_of({{"cpu.max", "max 100000"}}));
  EXPECT_FALSE(quota_of({{"cpu/cpu.cfs_quota_us", "-1"}, {"cpu/cpu.cfs_period_us", "100000"}}));
  EXPECT_FALSE(quota_of({}));
}

const std::string MOCK = install_prefix() / "lib" / MOCK_NVML_FILE;

TEST(Nvml, ReportsThrottlingAndOtherUsers) {
  const Nvml nvml("0000:01:00.0", MOCK.c_str());
  const GpuState state = nvml.state();
  EXPECT_EQ(state.sm_clock_mhz, 1200);
  EXPECT_EQ(state.memory_clock_mhz, 2619);
  EXPECT_EQ(state.temperature_celsius, 88);
  EXPECT_EQ(state.other_processes, 2);
  EXPECT_EQ(state.throttling, "power cap, thermal slowdown");
  EXPECT_EQ(nvml.driver_version(), "1.2.3");
  EXPECT_EQ(nvml.pcie_link()->generation, 4);
  EXPECT_EQ(nvml.pcie_link()->lanes, 8);
}

TEST(Nvml, KnowsNothingWithoutTheLibraryOrTheGpu) {
  for (const Nvml& nvml :
       {Nvml("0000:01:00.0", "libabsent.so"), Nvml("0000:99:00.0", MOCK.c_str())}) {
    EXPECT_FALSE(nvml.state().sm_clock_mhz);
    EXPECT_FALSE(nvml.state().throttling);
    EXPECT_FALSE(nvml.driver_version());
    EXPECT_FALSE(nvml.pcie_link());
  }
}

}  // namespace
}  // namespace flbench
