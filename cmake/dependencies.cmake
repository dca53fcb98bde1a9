# SPDX-License-Identifier: Apache-2.0
# The system's libraries where it has them, and pinned downloads where it has not.
include(FetchContent)

# flbench_require(PACKAGE MINIMUM_VERSION GITHUB_PROJECT TAG)
macro(flbench_require package minimum project tag)
  find_package(${package} ${minimum} CONFIG QUIET GLOBAL)
  if(NOT ${package}_FOUND)
    message(STATUS "${package} ${minimum} or later is not installed; downloading ${tag}")
    FetchContent_Declare(${package} SYSTEM
      GIT_REPOSITORY https://github.com/${project}.git GIT_TAG ${tag} GIT_SHALLOW ON)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

set(FMT_INSTALL OFF)
set(INSTALL_GTEST OFF)
set(BENCHMARK_ENABLE_TESTING OFF)
set(BENCHMARK_ENABLE_INSTALL OFF)
set(BENCHMARK_ENABLE_WERROR OFF)
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)

find_package(Threads REQUIRED)
flbench_require(fmt 9 fmtlib/fmt 11.0.2)
flbench_require(nlohmann_json 3.11 nlohmann/json v3.12.0)
flbench_require(CLI11 2.1 CLIUtils/CLI11 v2.5.0)
if(FLBENCH_WITH_TORCH)
  flbench_require(benchmark 1.7 google/benchmark v1.9.4)
endif()
if(FLBENCH_BUILD_TESTS)
  flbench_require(GTest 1.12 google/googletest v1.17.0)
endif()

# Header-only, because PyTorch's include folder shadows the system's fmt with another version.
# For the same reason, no interface between two layers passes a fmt type.
target_link_libraries(flbench_options INTERFACE fmt::fmt-header-only)
