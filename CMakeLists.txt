# SPDX-License-Identifier: Apache-2.0
cmake_minimum_required(VERSION 3.25)
project(flbench VERSION 0.1.0 LANGUAGES CXX)

option(FLBENCH_WITH_TORCH "Build the kernels, device and harness, and not the command alone" ON)
option(FLBENCH_WITH_CUDA "Build the GPU kernels if nvcc and a CUDA build of PyTorch are found" ON)
option(FLBENCH_BUILD_TESTS "Provide the flbench_tests target" ON)
option(FLBENCH_WERROR "Treat the compilers' warnings as errors" OFF)
option(FLBENCH_UNITY "Compile files other than kernels in batches, which shortens a first build" ON)
option(FLBENCH_COVERAGE "Instrument for gcov" OFF)
set(FLBENCH_GPU_PLATFORM cuda CACHE STRING "The GPU platform, by the name of its manifest")
set(FLBENCH_PYTHON python3 CACHE STRING "The Python whose PyTorch provides libtorch")
set(FLBENCH_FINISHED_BUILD "" CACHE PATH "Compile nothing, and install this other build")

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME native)
if(FLBENCH_FINISHED_BUILD)
  install(SCRIPT ${FLBENCH_FINISHED_BUILD}/cmake_install.cmake ALL_COMPONENTS)
  return()
endif()
if(SKBUILD AND FLBENCH_PYTHON STREQUAL python3)
  set(FLBENCH_PYTHON ${Python_EXECUTABLE})
endif()

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

# Ninja starts the folders in this order. The longest to compile are first, so that no core waits
# for one at the end.
if(FLBENCH_WITH_TORCH)
  include(cmake/torch.cmake)
  include(cmake/gpu.cmake)
  add_subdirectory(backends)
  add_subdirectory(ops_spec)

  # The kernel table and the device. Objects are initialized in the order of this list, and the
  # last one loads the families, which register their operators and kernels with the others.
  add_library(flbench SHARED)
  target_link_libraries(flbench PRIVATE flbench_backends flbench_spec flbench_family_loader)
  target_link_libraries(flbench INTERFACE flbench_kernel_header)
  install(TARGETS flbench DESTINATION lib)

  include(cmake/families.cmake)
  add_subdirectory(harness)
  add_subdirectory(examples EXCLUDE_FROM_ALL)
  include(cmake/package.cmake)

  # All that `flbench run` needs besides the families of its operators.
  add_custom_target(flbench_core DEPENDS flbench_cli flbench_worker flbench_build_record)
endif()
add_subdirectory(chapters)
add_subdirectory(reports)
add_subdirectory(cli)
add_subdirectory(runner)
add_subdirectory(backends/platforms)
add_subdirectory(metrics)
add_subdirectory(support)

if(FLBENCH_BUILD_TESTS)
  add_subdirectory(tests EXCLUDE_FROM_ALL)
  # CMake ignores an excluded folder's own rules.
  get_property(targets GLOBAL PROPERTY FLBENCH_INSTALLED_FOR_TESTS)
  install(TARGETS ${targets}
    RUNTIME DESTINATION bin COMPONENT tests EXCLUDE_FROM_ALL
    LIBRARY DESTINATION lib COMPONENT tests EXCLUDE_FROM_ALL)
endif()
