# SPDX-License-Identifier: Apache-2.0
# libtorch, from the Python package. TorchConfig.cmake is not used: with a CUDA build of PyTorch it
# demands the CUDA Toolkit, and it links libraries that the CPU platform should not have to load.
include(${CMAKE_CURRENT_LIST_DIR}/locate_torch.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/torch_releases.cmake)
flbench_torch_dir(FLBENCH_TORCH_DIR ${FLBENCH_PYTHON})
if(SKBUILD AND NOT FLBENCH_TORCH_DIR)  # pip hides the user's packages; see wheel_metadata.py
  flbench_torch_dir(FLBENCH_TORCH_DIR ${FLBENCH_PYTHON} -E)
endif()
if(NOT FLBENCH_TORCH_DIR)
  message(FATAL_ERROR "${FLBENCH_PYTHON} has no PyTorch. Run `make`, which installs it; or set "
    "FLBENCH_PYTHON; or set FLBENCH_WITH_TORCH=OFF to build the command alone.")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${FLBENCH_TORCH_DIR}/version.py)
flbench_torch_version(FLBENCH_TORCH_VERSION ${FLBENCH_TORCH_DIR})
flbench_check_torch(${FLBENCH_TORCH_VERSION} ${FLBENCH_PYTHON})
message(STATUS "PyTorch ${FLBENCH_TORCH_VERSION}: ${FLBENCH_TORCH_DIR}")

add_library(flbench_torch INTERFACE)
target_include_directories(flbench_torch SYSTEM INTERFACE ${FLBENCH_TORCH_DIR}/include)
target_link_libraries(flbench_torch INTERFACE flbench_options flbench_kernel_header
  nlohmann_json::nlohmann_json
  ${FLBENCH_TORCH_DIR}/lib/libtorch_cpu.so ${FLBENCH_TORCH_DIR}/lib/libc10.so)
# at::parallel_for is serial without this. At run time the threads are those of PyTorch's OpenMP.
target_compile_options(flbench_torch INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-fopenmp>)
target_link_options(flbench_torch INTERFACE -fopenmp)

add_library(flbench_kernel_header INTERFACE)
target_include_directories(flbench_kernel_header INTERFACE ${PROJECT_SOURCE_DIR}/backends/include)

# PyTorch's headers take most of each file's compile time, so they are compiled once.
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "")
add_library(flbench_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
target_link_libraries(flbench_precompiled PRIVATE flbench_torch)
foreach(header ATen/Context.h ATen/core/Tensor.h ATen/core/dispatch/Dispatcher.h torch/library.h
    fmt/format.h nlohmann/json.hpp)
  target_precompile_headers(flbench_precompiled PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:<${header}$<ANGLE-R>>")
endforeach()

function(flbench_use_torch target)
  target_link_libraries(${target} PUBLIC flbench_torch)
  target_precompile_headers(${target} REUSE_FROM flbench_precompiled)
  set_target_properties(${target} PROPERTIES DEFINE_SYMBOL "")
endfunction()
