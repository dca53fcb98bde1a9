# SPDX-License-Identifier: Apache-2.0

# What the GPU tests need beyond the product, for `make install-tests`.
function(flbench_install_for_tests)
  set_property(GLOBAL APPEND PROPERTY FLBENCH_INSTALLED_FOR_TESTS ${ARGN})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS unit/*.cpp)
add_executable(flbench_unit_tests ${sources})
target_link_libraries(flbench_unit_tests PRIVATE flbench_runner GTest::gtest_main)
target_compile_definitions(flbench_unit_tests PRIVATE TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/unit/data"
  CHAPTER_CATALOG="$<TARGET_FILE:chapter_catalog>")
add_dependencies(flbench_unit_tests chapter_catalog)
flbench_tooling(flbench_unit_tests)

add_library(mock_nvml MODULE support/mock_nvml.cpp)
target_compile_definitions(flbench_unit_tests PRIVATE MOCK_NVML_FILE="$<TARGET_FILE_NAME:mock_nvml>")

add_custom_target(flbench_tests DEPENDS flbench_unit_tests mock_nvml)
if(FLBENCH_WITH_TORCH)
  file(GLOB plugins CONFIGURE_DEPENDS gallery/*.cpp)
  foreach(source IN LISTS plugins)
    cmake_path(GET source STEM name)
    flbench_plugin(gallery_${name} ${source})
    add_dependencies(flbench_tests gallery_${name})
    flbench_install_for_tests(gallery_${name})
  endforeach()
  add_dependencies(flbench_tests example_kernel example_benchmark)
  flbench_install_for_tests(example_kernel example_benchmark)
  add_subdirectory(emulator)
  if(CMAKE_CUDA_COMPILER_LOADED)
    file(GLOB sources CONFIGURE_DEPENDS hopper/*.cu)
    set(common ${PROJECT_SOURCE_DIR}/ops_optimized/common/gpu)
    add_executable(flbench_hopper_tests ${sources} ${common}/launch.cu ${common}/hopper/support_ptx.cu)
    target_link_libraries(flbench_hopper_tests PRIVATE
      flbench_options flbench_kernel_header GTest::gtest_main)
    add_dependencies(flbench_tests flbench_hopper_tests)
    flbench_install_for_tests(flbench_hopper_tests)
    add_subdirectory(cards)
  endif()
endif()
