# SPDX-License-Identifier: Apache-2.0
# NVIDIA's platform; see gpu.cmake. Without nvcc the CPU platform still builds.
if(FLBENCH_WITH_CUDA AND EXISTS ${FLBENCH_TORCH_DIR}/lib/libc10_cuda.so)
  find_program(CMAKE_CUDA_COMPILER NAMES $ENV{CUDACXX} nvcc PATHS ENV CUDA_HOME /usr/local/cuda
    PATH_SUFFIXES bin)
  if(CMAKE_CUDA_COMPILER)
    set(FLBENCH_HAS_CUDA ON)
  endif()
endif()
if(NOT FLBENCH_HAS_CUDA)
  message(STATUS "Building for the CPU alone; the GPU needs nvcc and a CUDA build of PyTorch")
  return()
endif()

execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
  OUTPUT_VARIABLE present ERROR_QUIET RESULT_VARIABLE failed)
string(REGEX MATCHALL "[0-9]+\\.[0-9]" present "${present}")
if(NOT CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  if(failed OR NOT present)
    set(present 8.0 9.0)
  endif()
  list(REMOVE_DUPLICATES present)
  list(TRANSFORM present REPLACE "\\." "")
  list(TRANSFORM present REPLACE "^90$" "90a-real")
  set(CMAKE_CUDA_ARCHITECTURES ${present} CACHE STRING "")
endif()
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_CUDA_RUNTIME_LIBRARY Static)  # so that one build also loads where there is no toolkit
enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)
string(REPLACE ";" "," FLBENCH_GPU_TOOLKIT "${CUDAToolkit_VERSION} for ${CMAKE_CUDA_ARCHITECTURES}")
message(STATUS "CUDA ${FLBENCH_GPU_TOOLKIT}")

set(flags -Xcompiler=-Wall,-Wextra)
if(FLBENCH_WERROR)
  set(flags "-Werror all-warnings ${flags}")
endif()
target_compile_options(flbench_options INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:SHELL:${flags}>")

add_library(flbench_cuda INTERFACE)
target_link_libraries(flbench_cuda INTERFACE CUDA::cudart_static)
target_compile_definitions(flbench_cuda INTERFACE FLBENCH_NVIDIA_TOOLKIT=1)

function(flbench_gpu_objects name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PRIVATE flbench_options flbench_kernel_header)
  target_compile_options(${name} PRIVATE --extended-lambda)
endfunction()
