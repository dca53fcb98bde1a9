# SPDX-License-Identifier: Apache-2.0
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/worker/[^/]*$")
add_library(flbench_harness SHARED)
flbench_platform_sources(flbench_harness ${sources})
target_link_libraries(flbench_harness
  PUBLIC flbench flbench_reports flbench_platforms PRIVATE benchmark::benchmark)
flbench_use_torch(flbench_harness)
flbench_tooling(flbench_harness)

if(FLBENCH_HAS_CUDA)
  flbench_gpu_library(flbench_testbed_gpu ${CMAKE_CURRENT_SOURCE_DIR}/testbed/gpu_kernels.cu)
endif()

add_executable(flbench_worker worker/main.cpp)
set_target_properties(flbench_worker PROPERTIES
  OUTPUT_NAME flbench-worker RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec)
target_link_libraries(flbench_worker PRIVATE flbench_harness)
install(TARGETS flbench_harness DESTINATION lib)
install(TARGETS flbench_worker DESTINATION libexec)

# flbench_plugin(NAME SOURCE...): lib/libNAME.so, for `flbench run --plugin`.
function(flbench_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE flbench_harness)
  flbench_use_torch(${name})
endfunction()
