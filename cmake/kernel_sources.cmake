# SPDX-License-Identifier: Apache-2.0
# Which device a kernel's file is built for, by its name:
#   NAME.cpp        the CPU, and the GPU with FLBENCH_FOR_GPU defined
#   NAME_cpu.cpp    the CPU
#   NAME.cu         the GPU; NAME_ptx.cu for NVIDIA's cards alone
#   NAME_aten.cpp   neither: it is written with tensors, and serves every platform

# flbench_cpu_sources(RESULT FOLDER)
function(flbench_cpu_sources result folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "_aten\\.cpp$")
  set(${result} ${sources} PARENT_SCOPE)
endfunction()

# flbench_gpu_sources(RESULT FOLDER...): a file for both devices is reached through a generated one.
function(flbench_gpu_sources result)
  set(all "")
  foreach(folder IN LISTS ARGN)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cu)
    flbench_cpu_sources(shared ${folder})
    list(FILTER shared EXCLUDE REGEX "_cpu\\.cpp$")
    foreach(source IN LISTS shared)
      cmake_path(RELATIVE_PATH source BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
      cmake_path(REPLACE_EXTENSION source .cu OUTPUT_VARIABLE generated)
      file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/for_gpu/${generated}
        CONTENT "#define FLBENCH_FOR_GPU\n#include \"${source}\"\n")
      list(APPEND sources ${PROJECT_BINARY_DIR}/for_gpu/${generated})
    endforeach()
    list(APPEND all ${sources})
  endforeach()
  set(${result} ${all} PARENT_SCOPE)
endfunction()
