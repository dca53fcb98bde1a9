# SPDX-License-Identifier: Apache-2.0
display_name: CPU
host_device: cpu
lanes: 1
capabilities: [avx2, avx512]
routing_conf: backends_cpu.conf

# oneDNN would otherwise be free to multiply fp32 matrices in bf16.
integration_environment:
  ONEDNN_DEFAULT_FPMATH_MODE: STRICT

paths_watch:
  - backends/platforms/cpu.yml
  - backends/platforms/backends_cpu.conf
  - harness/testbed/cpu.cpp
  - ops_baseline/common/cpu.h
  - ops_baseline/*_cpu.cpp
  - ops_optimized/common/cpu/
  - ops_optimized/*_cpu.cpp
  - tests/emulator/
  # Its tests run the GPU kernels too, on the executor.
  - ops_baseline/*.cu
  - ops_baseline/*.cuh
  - ops_optimized/*.cu
  - ops_optimized/*.cuh

environment_check:
  flagos_devices:
    exactly: 1
