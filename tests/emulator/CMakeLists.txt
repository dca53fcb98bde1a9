# SPDX-License-Identifier: Apache-2.0
# lib/libemulated_32.so and lib/libemulated_64.so: the GPU kernels' own sources, built as C++.
add_library(emulator_executor OBJECT executor.cpp)
target_link_libraries(emulator_executor PUBLIC flbench_options flbench_kernel_header)
# A fortified longjmp refuses to change stacks. The libraries share names with libflbench and with
# each other, so they export none.
target_compile_options(emulator_executor PUBLIC -U_FORTIFY_SOURCE -fvisibility=hidden)

flbench_gpu_sources(kernels ops_baseline ops_optimized)
file(GLOB own CONFIGURE_DEPENDS *.cu)
list(APPEND kernels ${own})
list(FILTER kernels EXCLUDE REGEX "_ptx\\.cu$")
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
foreach(lanes 32 64)
  add_library(emulated_${lanes} MODULE ${kernels})
  target_link_libraries(emulated_${lanes} PRIVATE emulator_executor flbench_cross_entropy flbench_experts)
  target_include_directories(emulated_${lanes} PRIVATE include)
  target_compile_definitions(emulated_${lanes} PRIVATE
    FLBENCH_GPU_LANES=${lanes} FLBENCH_GPU_PTX=0 FLBENCH_GPU_CONFIGURATIONS=0)
  target_compile_options(emulated_${lanes} PRIVATE -include cuda_runtime.h -O1 -fno-strict-aliasing -fno-extern-tls-init
    -Wno-unknown-pragmas -Wno-sign-compare -Wno-narrowing
    -fsanitize=alignment -fsanitize-undefined-trap-on-error)
  add_dependencies(flbench_tests emulated_${lanes})
endforeach()
# So that both kinds of copy are run.
target_compile_definitions(emulated_64 PRIVATE FLBENCH_GPU_ASYNC_COPY=0)
