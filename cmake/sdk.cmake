# SPDX-License-Identifier: Apache-2.0
# A platform whose own SDK compiles CUDA source; see gpu.cmake. Its manifest says where everything
# is. Whatever is missing is an error, so that such a build is never silently one for the CPU.
set(manifest ${PROJECT_SOURCE_DIR}/backends/platforms/${FLBENCH_GPU_PLATFORM}.yml)
execute_process(
  COMMAND ${CMAKE_COMMAND} -E env --modify PYTHONPATH=path_list_append:${PROJECT_SOURCE_DIR}/.tools/yaml
    ${FLBENCH_PYTHON} ${CMAKE_CURRENT_LIST_DIR}/find_sdk.py ${FLBENCH_GPU_PLATFORM} --torch ${FLBENCH_TORCH_DIR}
  OUTPUT_VARIABLE found ERROR_VARIABLE problem RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${problem}")
endif()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${manifest})
foreach(key name root compiler environment compiler_flags defines kernel_defines include_folders library_folders libraries)
  string(TOUPPER FLBENCH_SDK_${key} variable)
  string(JSON ${variable} GET "${found}" ${key})
endforeach()
set(FLBENCH_HAS_CUDA ON)
set(FLBENCH_GPU_TOOLKIT ${FLBENCH_SDK_NAME})
message(STATUS "${FLBENCH_SDK_NAME}: ${FLBENCH_SDK_ROOT}")

# The vendor's PyTorch headers read these too, so all host code gets them.
target_compile_definitions(flbench_torch INTERFACE ${FLBENCH_SDK_DEFINES})
target_include_directories(flbench_torch SYSTEM INTERFACE ${FLBENCH_SDK_INCLUDE_FOLDERS})

add_library(flbench_cuda INTERFACE)
target_link_libraries(flbench_cuda INTERFACE ${FLBENCH_SDK_LIBRARIES})
list(APPEND CMAKE_BUILD_RPATH ${FLBENCH_SDK_LIBRARY_FOLDERS})
list(APPEND CMAKE_INSTALL_RPATH ${FLBENCH_SDK_LIBRARY_FOLDERS})

function(flbench_gpu_objects name)
  set(defines ${FLBENCH_SDK_DEFINES} ${FLBENCH_SDK_KERNEL_DEFINES})
  set(folders ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/backends/include ${FLBENCH_SDK_INCLUDE_FOLDERS})
  list(TRANSFORM defines PREPEND -D)
  list(TRANSFORM folders PREPEND -I)
  # Not every such compiler can list a file's headers, so it depends on all that a kernel may use.
  set(patterns backends/include/* ops_baseline/*.h ops_baseline/*.cuh ops_baseline/*.cpp
    ops_optimized/*.h ops_optimized/*.cuh ops_optimized/*.cpp ops_spec/*.h ops_spec/*.cuh harness/testbed/gpu_kernels.h)
  list(TRANSFORM patterns PREPEND ${PROJECT_SOURCE_DIR}/)
  file(GLOB_RECURSE headers CONFIGURE_DEPENDS ${patterns})
  if("-DFLBENCH_GPU_PTX=0" IN_LIST defines)
    list(FILTER ARGN EXCLUDE REGEX "_ptx\\.cu$")
  endif()
  foreach(source IN LISTS ARGN)
    string(REPLACE ${PROJECT_BINARY_DIR}/for_gpu/ "" shown ${source})
    string(REPLACE ${PROJECT_SOURCE_DIR}/ "" shown ${shown})
    set(object ${PROJECT_BINARY_DIR}/gpu_objects/${shown}.o)
    cmake_path(GET object PARENT_PATH folder)
    file(MAKE_DIRECTORY ${folder})
    add_custom_command(OUTPUT ${object} VERBATIM COMMENT "Building ${FLBENCH_GPU_PLATFORM} object ${shown}"
      COMMAND ${CMAKE_COMMAND} -E env ${FLBENCH_SDK_ENVIRONMENT}
        ${FLBENCH_SDK_COMPILER} ${FLBENCH_SDK_COMPILER_FLAGS} ${defines} ${folders} -c ${source} -o ${object}
      DEPENDS ${source} ${headers})
    list(APPEND objects ${object})
  endforeach()
  add_custom_target(${name}_compiled DEPENDS ${objects})
  add_library(${name} OBJECT IMPORTED GLOBAL)
  set_target_properties(${name} PROPERTIES IMPORTED_OBJECTS "${objects}")
  add_dependencies(${name} ${name}_compiled)
endfunction()
