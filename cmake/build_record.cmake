# SPDX-License-Identifier: Apache-2.0
# A script that writes build.json; see package.cmake.
cmake_minimum_required(VERSION 3.25)
execute_process(COMMAND git describe --always --dirty --abbrev=12 --exclude=*
  WORKING_DIRECTORY ${SOURCE} OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/torch_releases.cmake)
flbench_compatible_torch(compatible_torch ${torch})
set(json "{}")
foreach(key flbench commit torch compatible_torch torch_dir python compiler build_flags cuda_toolkit
    sdk_defines)
  string(REGEX REPLACE "([\"\\])" "\\\\\\1" value "${${key}}")
  string(JSON json SET "${json}" ${key} "\"${value}\"")
endforeach()
file(WRITE ${OUTPUT} "${json}\n")
