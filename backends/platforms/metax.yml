# SPDX-License-Identifier: Apache-2.0
# The C500 and C550. Nothing here has run on one; see docs/metax.md.
display_name: MetaX
host_device: cuda
lanes: 64
capabilities: [tf32]
routing_conf: backends_metax.conf

discovery:
  driver_node: /dev/mxcd
  sdk: MACA SDK
  root_variables: [METAX_PATH, METAX_HOME, MACA_PATH, MACA_HOME]
  root_folders: [/opt/maca]
  compiler: tools/cu-bridge/bin/cucc
  compiler_variable: METAX_MXCC
  compiler_flags: [-std=c++17, -O3, -fPIC]
  # cucc is a script, which finds the rest of the SDK through its environment.
  compiler_environment:
    METAX_PATH: .
    MACA_PATH: .
    MACA_CLANG_PATH: mxgpu_llvm/bin
    CUCC_PATH: tools/cu-bridge
  program_folders: [tools/cu-bridge/bin, bin, mxgpu_llvm/bin]
  defines: [USE_MACA]
  include_folders: [tools/cu-bridge/include, include, include/mcr]
  library_folders: [lib, lib64, tools/cu-bridge/lib, mxgpu_llvm/lib]
  libraries: [runtime_cu]
  pytorch: MetaX's build of PyTorch
  pytorch_tag: metax

# MetaX's container images export this as 1, which makes every fp32 GEMM a TF32 one.
integration_environment:
  TORCH_ALLOW_TF32_CUBLAS_OVERRIDE: "0"

paths_watch:
  - backends/platforms/metax.yml
  - backends/platforms/backends_metax.conf
  - backends/device/gpu_cuda.cpp
  - harness/testbed/gpu_cuda.cpp
  - harness/testbed/gpu_kernels.*
  - ops_baseline/*.cu
  - ops_baseline/*.cuh
  - ops_optimized/*.cu
  - ops_optimized/*.cuh

environment_check:
  torch_version_prefix: "2.10."
  cuda_available: true
  cuda_devices:
    at_least: 1
  flagos_devices:
    at_least: 1
