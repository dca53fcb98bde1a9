# SPDX-License-Identifier: Apache-2.0
# find_package(flbench) provides
#   flbench::flbench   the flagos device and the operators, with libtorch
#   flbench::kernel    the header of a kernel plugin, which links nothing
# libtorch is that of the Python in FLBENCH_PYTHON, a variable or else the environment's; without
# one, the PyTorch that flbench was built with, or else python3's.
if(TARGET flbench::flbench)
  return()
endif()
get_filename_component(_flbench_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
file(READ "${_flbench_prefix}/share/flbench/build.json" _flbench_build)
string(JSON _flbench_wanted GET "${_flbench_build}" torch)
string(JSON _flbench_torch GET "${_flbench_build}" torch_dir)
string(JSON _flbench_compatible GET "${_flbench_build}" compatible_torch)
string(JSON _flbench_defines GET "${_flbench_build}" sdk_defines)

set(_flbench_python "${FLBENCH_PYTHON}")
if(NOT _flbench_python)
  set(_flbench_python "$ENV{FLBENCH_PYTHON}")
endif()
if(NOT _flbench_python AND NOT EXISTS "${_flbench_torch}/version.py")
  set(_flbench_python python3)
endif()
include("${CMAKE_CURRENT_LIST_DIR}/locate_torch.cmake")
if(_flbench_python)
  flbench_torch_dir(_flbench_torch "${_flbench_python}")
endif()
flbench_torch_version(_flbench_found "${_flbench_torch}")
if(NOT _flbench_found MATCHES "${_flbench_compatible}")
  set(flbench_FOUND FALSE)
  string(CONCAT flbench_NOT_FOUND_MESSAGE "flbench was built against PyTorch ${_flbench_wanted} "
    "and found ${_flbench_found}; set FLBENCH_PYTHON to a Python that has it")
  return()
endif()

add_library(flbench::kernel INTERFACE IMPORTED)
target_include_directories(flbench::kernel INTERFACE "${_flbench_prefix}/include")
target_compile_features(flbench::kernel INTERFACE cxx_std_17)

add_library(flbench::flbench SHARED IMPORTED)
set_target_properties(flbench::flbench PROPERTIES
  IMPORTED_LOCATION "${_flbench_prefix}/lib/libflbench.so")
target_include_directories(flbench::flbench INTERFACE
  "${_flbench_torch}/include" "${_flbench_torch}/include/torch/csrc/api/include")
target_compile_features(flbench::flbench INTERFACE cxx_std_20)  # as PyTorch 2.16's headers need
target_compile_definitions(flbench::flbench INTERFACE ${_flbench_defines})
set(_flbench_needed "${_flbench_torch}/lib/libtorch_cpu.so" "${_flbench_torch}/lib/libc10.so")
if(EXISTS "${_flbench_torch}/lib/libc10_cuda.so")
  list(APPEND _flbench_needed "${_flbench_torch}/lib/libc10_cuda.so")
endif()
# The program names all that libflbench needs, since only the program knows where PyTorch is.
target_link_libraries(flbench::flbench INTERFACE flbench::kernel
  -Wl,--push-state,--no-as-needed ${_flbench_needed} -Wl,--pop-state)
