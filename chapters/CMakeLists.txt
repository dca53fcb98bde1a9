# SPDX-License-Identifier: Apache-2.0
# The metric helpers use no PyTorch, since the command loads them and applies them to all of a
# run's rounds.
file(GLOB helpers CONFIGURE_DEPENDS common/catalog/*.cpp ch*/metrics.cpp)
add_library(chapter_catalog MODULE ${helpers})
target_link_libraries(chapter_catalog PRIVATE flbench_options)
flbench_tooling(chapter_catalog)
install(TARGETS chapter_catalog DESTINATION lib)
if(NOT FLBENCH_WITH_TORCH)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS common/cpp/*.cpp ch*/*.cpp)
file(GLOB cpu_kernels CONFIGURE_DEPENDS ch*/*_cpu.cpp)
list(REMOVE_ITEM sources ${helpers})
flbench_plugin(chapters ${sources})
flbench_batch(chapters)
# Without SIMD, so that a chapter on the CPU shows its own technique alone.
set_source_files_properties(${cpu_kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
  SKIP_PRECOMPILE_HEADERS ON COMPILE_OPTIONS -fno-tree-vectorize)
if(CMAKE_CUDA_COMPILER_LOADED)
  file(GLOB kernels CONFIGURE_DEPENDS ch*/*.cu)
  flbench_platform_sources(chapters ${kernels})
  target_link_libraries(chapters PRIVATE flbench_gpu_common)
endif()
target_link_options(chapters PRIVATE LINKER:--no-undefined)
install(TARGETS chapters DESTINATION lib)

file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} *.py counters.txt passage.txt)
flbench_ship_tree(share/flbench ${files})
