// SPDX-License-Identifier: Apache-2.0
// NVML for one hot, power-capped GPU that three processes use.
#include <cstdio>
#include <string_view>

extern "C" {

int nvmlInit_v2() {
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, void** device) {
  static int the_gpu = 0;
  *device = &the_gpu;
  return std::string_view(id) == "0000:01:00.0" ? 0 : 6;
}

int nvmlDeviceGetClockInfo(void* /*device*/, int which, unsigned* mhz) {
  *mhz = which == 1 ? 1200 : 2619;
  return 0;
}

int nvmlDeviceGetTemperature(void* /*device*/, int /*sensor*/, unsigned* celsius) {
  *celsius = 88;
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* /*device*/, unsigned* count, void* /*infos*/) {
  *count = 3;
  return 7;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(void* /*device*/, unsigned long long* bits) {
  *bits = 0x01 | 0x04 | 0x20;
  return 0;
}

int nvmlDeviceGetCurrPcieLinkGeneration(void* /*device*/, unsigned* generation) {
  *generation = 4;
  return 0;
}

int nvmlDeviceGetCurrPcieLinkWidth(void* /*device*/, unsigned* lanes) {
  *lanes = 8;
  return 0;
}

int nvmlSystemGetDriverVersion(char* text, unsigned capacity) {
  std::snprintf(text, capacity, "1.2.3");
  return 0;
}
}
