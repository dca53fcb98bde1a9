# SPDX-License-Identifier: Apache-2.0
# The GPU platform, if there is one. cuda.cmake builds it with nvcc, or sdk.cmake with another
# vendor's compiler. Either one sets FLBENCH_HAS_CUDA and FLBENCH_GPU_TOOLKIT, and provides
#   flbench_cuda                            the runtime, for host code
#   flbench_gpu_objects(NAME SOURCE...)     an object library of .cu files
set(FLBENCH_HAS_CUDA OFF)
set(FLBENCH_GPU_TOOLKIT none)
if(FLBENCH_GPU_PLATFORM STREQUAL cuda)
  include(${CMAKE_CURRENT_LIST_DIR}/cuda.cmake)
else()
  include(${CMAKE_CURRENT_LIST_DIR}/sdk.cmake)
endif()

# flbench_gpu_library(NAME SOURCE...): lib/libNAME.so, of .cu files. It has a CUDA runtime of its own,
# which knows its own kernels alone. So it shares no C++ symbol with another library, not even the
# static of an inline function.
function(flbench_gpu_library name)
  flbench_gpu_objects(${name}_objects ${ARGN})
  add_library(${name} MODULE ${PROJECT_BINARY_DIR}/precompiled.cpp)
  target_link_libraries(${name} PRIVATE ${name}_objects flbench_cuda)
  target_link_options(${name} PRIVATE
    LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/gpu_library.map)
  install(TARGETS ${name} DESTINATION lib)
endfunction()

# flbench_platform_sources(TARGET SOURCE...): adds the sources that suit this build. *_cuda.cpp and
# *.cu need a GPU platform, and *_absent.cpp stands in for them.
function(flbench_platform_sources target)
  set(kernels ${ARGN})
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  if(FLBENCH_HAS_CUDA)
    list(FILTER ARGN EXCLUDE REGEX "_absent\\.cpp$|\\.cu$")
    target_link_libraries(${target} PRIVATE flbench_cuda)
    if(kernels)
      flbench_gpu_objects(${target}_gpu ${kernels})
      target_link_libraries(${target} PRIVATE ${target}_gpu)
    endif()
  else()
    list(FILTER ARGN EXCLUDE REGEX "_cuda\\.cpp$|\\.cu$")
  endif()
  target_sources(${target} PRIVATE ${ARGN})
endfunction()
