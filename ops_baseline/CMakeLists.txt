# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_baseline OBJECT flbench_torch)
if(FLBENCH_HAS_CUDA)
  file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cu)
  target_sources(flbench_baseline PRIVATE ${kernels})
  target_compile_options(flbench_baseline PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>)
endif()
