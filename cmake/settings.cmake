# SPDX-License-Identifier: Apache-2.0
# Compiler settings, and a build tree that is laid out as the installed one is.
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH "$ORIGIN/../lib")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
# Libraries register things as they load, so relinking their users after an edit gains nothing.
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)

find_program(FLBENCH_CCACHE ccache)
if(FLBENCH_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
    CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime ${FLBENCH_CCACHE})
  # ccache would otherwise hash one architecture's preprocessed source, and so miss an edit to
  # another's code. The namespace keeps out whatever was cached in that way.
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env
    CCACHE_DEPEND=1 CCACHE_NAMESPACE=flbench-depend ${FLBENCH_CCACHE})
endif()

add_library(flbench_options INTERFACE)
target_include_directories(flbench_options INTERFACE ${PROJECT_SOURCE_DIR})
set(flags -Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  # At -O3, GCC 12 and 13 raise these falsely inside std::string and the AVX-512 intrinsics.
  list(APPEND flags -Wno-restrict -Wno-maybe-uninitialized -Wno-array-bounds -Wno-stringop-overflow
    -Wno-stringop-overread -fpch-preprocess)
endif()
if(FLBENCH_WERROR)
  list(APPEND flags -Werror)
endif()
if(FLBENCH_COVERAGE)
  list(APPEND flags --coverage)
  add_link_options(--coverage)
endif()
target_compile_options(flbench_options INTERFACE "$<$<COMPILE_LANGUAGE:CXX>:${flags}>")

# flbench_layer(NAME TYPE [LIBRARY...]): a library of every .cpp file in and below this folder.
function(flbench_layer name type)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  add_library(${name} ${type} ${sources})
  target_link_libraries(${name} PUBLIC flbench_options ${ARGN})
endfunction()

# flbench_batch(TARGET): compiles several of its C++ files as one. Most of a file's time goes to
# templates of fmt, nlohmann_json, CLI11 and PyTorch, which a batch compiles once. So a name in an
# unnamed namespace must be unique in its target. Not for kernels, whose code must not depend on
# their neighbours.
function(flbench_batch target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${FLBENCH_UNITY} UNITY_BUILD_BATCH_SIZE 64)
endfunction()

# flbench_tooling(TARGET): for code that is on the path of no operator's call. It is batched, and
# built with -O1, which compiles about a third sooner.
function(flbench_tooling target)
  flbench_batch(${target})
  target_compile_options(${target} PRIVATE $<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-O1>)
endfunction()

# flbench_ship(DESTINATION FILE...): puts files in the build tree and the installed one.
function(flbench_ship destination)
  foreach(path IN LISTS ARGN)
    cmake_path(GET path FILENAME name)
    configure_file(${path} ${PROJECT_BINARY_DIR}/${destination}/${name} COPYONLY)
  endforeach()
  install(FILES ${ARGN} DESTINATION ${destination})
endfunction()

# flbench_ship_tree(DESTINATION FILE...): the same for paths from the project's root, which they keep.
# It owns the top folders of those paths there, and removes any copy that has outlived its source.
function(flbench_ship_tree destination)
  list(TRANSFORM ARGN REPLACE "/.*" "" OUTPUT_VARIABLE folders)
  list(REMOVE_DUPLICATES folders)
  set(shipped ${PROJECT_BINARY_DIR}/${destination})
  cmake_path(NORMAL_PATH shipped)
  foreach(folder IN LISTS folders)
    file(GLOB_RECURSE copies RELATIVE ${shipped} ${shipped}/${folder}/*)
    list(REMOVE_ITEM copies ${ARGN})
    list(FILTER copies EXCLUDE REGEX "/__pycache__/")
    foreach(copy IN LISTS copies)
      file(REMOVE ${shipped}/${copy})
    endforeach()
  endforeach()
  foreach(path IN LISTS ARGN)
    cmake_path(GET path PARENT_PATH folder)
    flbench_ship(${destination}/${folder} ${PROJECT_SOURCE_DIR}/${path})
  endforeach()
endfunction()

# flbench_ship_library(TARGET): installs a library that is neither the system's own nor PyTorch's,
# if it is a shared one.
function(flbench_ship_library target)
  get_target_property(type ${target} TYPE)
  if(type STREQUAL SHARED_LIBRARY)
    install(IMPORTED_RUNTIME_ARTIFACTS ${target} DESTINATION lib)
  endif()
endfunction()
