# SPDX-License-Identifier: Apache-2.0
# The metric helpers use no PyTorch, since the command applies them to all of a run's rounds.
file(GLOB helpers CONFIGURE_DEPENDS common/catalog/*.cpp ch*/metrics.cpp)
add_library(flbench_chapter_catalog OBJECT ${helpers})
target_link_libraries(flbench_chapter_catalog PUBLIC flbench_reports)
set_target_properties(flbench_chapter_catalog PROPERTIES
  UNITY_BUILD ${FLBENCH_UNITY} UNITY_BUILD_BATCH_SIZE 0)
if(NOT FLBENCH_WITH_TORCH)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS common/lesson/*.cpp ch*/*.cpp)
file(GLOB cpu_kernels CONFIGURE_DEPENDS ch*/*_cpu.cpp)
list(REMOVE_ITEM sources ${helpers})
flbench_plugin(chapters ${sources})
flbench_batch(chapters)
# Without SIMD, so that a lesson on the CPU shows its own technique alone.
set_source_files_properties(${cpu_kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -fno-tree-vectorize)
if(CMAKE_CUDA_COMPILER_LOADED)
  file(GLOB kernels CONFIGURE_DEPENDS ch*/*.cu)
  flbench_platform_sources(chapters ${kernels})
endif()
install(TARGETS chapters DESTINATION lib)

file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.py counters.txt passage.txt)
foreach(file IN LISTS files)
  cmake_path(GET file PARENT_PATH folder)
  flbench_ship(share/flbench/${folder} ${PROJECT_SOURCE_DIR}/${file})
endforeach()
