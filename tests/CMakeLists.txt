# SPDX-License-Identifier: Apache-2.0
file(GLOB sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(flbench_unit_tests ${sources})
target_link_libraries(flbench_unit_tests PRIVATE flbench_runner GTest::gtest_main)
flbench_batch(flbench_unit_tests)

add_library(mock_nvml MODULE mock_nvml.cpp)
target_compile_definitions(flbench_unit_tests PRIVATE MOCK_NVML_FILE="$<TARGET_FILE_NAME:mock_nvml>")

add_custom_target(flbench_tests DEPENDS flbench_unit_tests mock_nvml)
if(FLBENCH_WITH_TORCH)
  file(GLOB plugins CONFIGURE_DEPENDS gallery/*.cpp)
  foreach(source IN LISTS plugins)
    cmake_path(GET source STEM name)
    flbench_plugin(gallery_${name} ${source})
    add_dependencies(flbench_tests gallery_${name})
  endforeach()
  add_dependencies(flbench_tests example_kernel example_benchmark)
endif()
