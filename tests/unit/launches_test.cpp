// SPDX-License-Identifier: Apache-2.0
#include "metrics/launches.h"

#include <gtest/gtest.h>

#include "metrics/kernel_origin.h"
#include "support/elf_strings.h"

namespace flbench::metrics {
namespace {

using Activities = std::vector<Activity>;

TEST(DeviceTime, SpansGapsAndCountsAnOverlapOnce) {
  EXPECT_EQ(device_time_us(Activities{{"b", 9000, 12000}, {"a", 2000, 5000}}, 1000), 10);
  EXPECT_EQ(device_time_us(Activities{{"a", 2000, 9000}, {"b", 3000, 4000}}, 1000), 7);
  EXPECT_EQ(device_time_us({}, 1000), 0);
}

TEST(DeviceTime, CountsWorkDuringTheStallAndNotTheStall) {
  EXPECT_EQ(device_time_us(Activities{{"side", 1000, 4000}, {"main", 51000, 53000}}, 50000), 5);
  EXPECT_EQ(device_time_us(Activities{{"side", 40000, 51000}, {"main", 52000, 53000}}, 50000), 13);
  EXPECT_EQ(device_time_us(Activities{{"side", 1000, 4000}}, 50000), 3);
}

TEST(OwnShare, IsOfTheBusyTime) {
  EXPECT_EQ(own_share_pct(Activities{{"decoy", 0, 10, true}, {"gemm", 500, 590}}), 10);
  EXPECT_EQ(own_share_pct(Activities{{"a", 0, 10, true}, {"b", 5, 33, true}}), 100);
  EXPECT_EQ(own_share_pct({}), std::nullopt);
}

TEST(OwnShare, GivesNothingForRunningBesideALibrary) {
  const Activities overlapped = {{"decoy", 0, 90, true}, {"decoy", 5, 100, true}, {"gemm", 0, 100}};
  EXPECT_EQ(own_share_pct(overlapped), 0);
}

TEST(Launches, AreSummedByKernelWithTheLongestFirst) {
  const auto all =
      launches_by_kernel(Activities{{"a", 0, 3000, true}, {"b", 0, 2000}, {"b", 5000, 7000}});
  ASSERT_EQ(all.size(), 2);
  EXPECT_EQ(std::tie(all[0].name, all[0].count, all[0].us), std::tuple("b", 2, 4));
  EXPECT_FALSE(all[0].is_own);
  EXPECT_TRUE(all[1].is_own);
}

Launcher launched_by(std::vector<std::string> callers) {
  callers.insert(callers.begin(),
                 {"/p/lib/libflbench_harness.so", "/n/libcupti.so.13", "/usr/lib/libcuda.so.1"});
  return launcher_of(callers);
}

TEST(Launcher, IsWhoeverCalledCuda) {
  const std::string runtime = "/n/libcudart.so.13";
  const std::string aten = "/t/libtorch_cuda.so";
  EXPECT_EQ(launched_by({runtime, aten, "/c/mine.so"}), Launcher::Library);
  EXPECT_EQ(launched_by({"/n/libcublasLt.so.13", "/c/mine.so"}), Launcher::Library);
  EXPECT_EQ(launched_by({"/v/interposer.so", runtime, aten}), Launcher::Library);
  EXPECT_EQ(launched_by({runtime, "/libtorch_x/mine.so", aten}), Launcher::Author);
  EXPECT_EQ(launched_by({"/c/__triton_launcher.so", "python"}), Launcher::Author);
  EXPECT_EQ(launched_by({""}), Launcher::Author);
  EXPECT_EQ(launched_by({"/t/libtorch_python.so"}), Launcher::Unknown);
  EXPECT_EQ(launched_by({}), Launcher::Unknown);
  EXPECT_EQ(launcher_of({}), Launcher::Unknown);
}

TEST(KernelName, NeverMakesALibrarysKernelOwn) {
  EXPECT_FALSE(is_own_kernel("my_kernel", Launcher::Library));
  for (const char* name :
       {"triton_poi_fused_add_0", "triton_red_3", "triton_", "nvjet_tst_128x64_64x8_2x1_v_bz_TNT",
        "void cutlass::Kernel2<cutlass_80_simt_sgemm_128x32_8x5_nn_align1>(Params)"}) {
    EXPECT_FALSE(is_own_kernel(name, Launcher::Author)) << name;
  }
}

TEST(KernelName, LeavesAnAuthorTheUsualNames) {
  for (const char* name : {"triton_relu", "triton_per_row", "triton_red_", "cudnn_like",
                           "void cutlass::Kernel<cutlass::gemm::kernel::Gemm<float> >(Params)"}) {
    EXPECT_TRUE(is_own_kernel(name, Launcher::Author)) << name;
    EXPECT_TRUE(is_own_kernel(name, Launcher::Unknown)) << name;
  }
  const char* from_template = "void at::native::vectorized_elementwise_kernel<4, Mine>(int)";
  EXPECT_TRUE(is_own_kernel(from_template, Launcher::Author));
  EXPECT_FALSE(is_own_kernel(from_template, Launcher::Unknown));
}

TEST(KernelName, IsDemangledOnlyIfMangled) {
  EXPECT_EQ(demangled("_Z5scalePfi"), "scale(float*, int)");
  EXPECT_EQ(demangled("f"), "f");
  EXPECT_EQ(demangled("_Z!"), "_Z!");
}

TEST(ElfStrings, AreFoundUpToTheirEnd) {
  const std::string_view symbol = "_Z21a_kernel_of_this_testPf";
  EXPECT_TRUE(elf_has_string("/proc/self/exe", symbol));
  EXPECT_FALSE(elf_has_string("/proc/self/exe", symbol.substr(0, symbol.size() - 1)));
  EXPECT_FALSE(elf_has_string("/proc/self/status", symbol));
  EXPECT_FALSE(elf_has_string("/no/such/file", symbol));
}

}  // namespace
}  // namespace flbench::metrics
