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

# flbench_require_headers(NAME HEADER GITHUB_PROJECT TAG): the target flbench_NAME, for a
# header-only library. Its own CMake files are not used.
function(flbench_require_headers name header project tag)
  find_path(FLBENCH_${name}_HEADERS ${header})
  set(folder ${FLBENCH_${name}_HEADERS})
  if(NOT folder)
    message(STATUS "${header} is not installed; downloading ${project} ${tag}")
    FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${project}.git GIT_TAG ${tag}
      GIT_SHALLOW ON GIT_SUBMODULES "" SOURCE_SUBDIR no-cmake-here)
    FetchContent_MakeAvailable(${name})
    set(folder ${${name}_SOURCE_DIR})
    if(NOT EXISTS ${folder}/${header})
      string(APPEND folder /include)
    endif()
  endif()
  add_library(flbench_${name} INTERFACE)
  target_include_directories(flbench_${name} SYSTEM INTERFACE ${folder})
endfunction()

set(FMT_INSTALL OFF)
set(INSTALL_GTEST OFF)
set(BENCHMARK_ENABLE_TESTING OFF)
set(BENCHMARK_ENABLE_INSTALL OFF)
set(BENCHMARK_ENABLE_WERROR OFF)
set(YAML_CPP_BUILD_TOOLS OFF)
set(YAML_CPP_INSTALL OFF)
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW)
set(CMAKE_POLICY_VERSION_MINIMUM 3.5)  # yaml-cpp asks for less, which CMake 4 refuses

find_package(Threads REQUIRED)
flbench_require(fmt 9 fmtlib/fmt 11.0.2)
flbench_require(nlohmann_json 3.11 nlohmann/json v3.12.0)
flbench_require(CLI11 2.1 CLIUtils/CLI11 v2.5.0)
flbench_require(yaml-cpp 0.7 jbeder/yaml-cpp 0.8.0)
set(FLBENCH_YAML yaml-cpp::yaml-cpp)
if(NOT TARGET ${FLBENCH_YAML})
  set(FLBENCH_YAML yaml-cpp)  # before 0.8
endif()
flbench_require_headers(rapidjson rapidjson/reader.h Tencent/rapidjson v1.1.0)
flbench_require_headers(boost_math boost/math/distributions/students_t.hpp boostorg/math boost-1.86.0)
flbench_require_headers(xxhash xxhash.h Cyan4973/xxHash v0.8.2)
if(FLBENCH_WITH_TORCH)
  flbench_require(benchmark 1.7 google/benchmark v1.9.4)
endif()
if(FLBENCH_BUILD_TESTS)
  flbench_require(GTest 1.12 google/googletest v1.17.0)
endif()

# `flbench report` puts Chart.js in each page. Everything else works without it.
set(archive ${PROJECT_BINARY_DIR}/chart.js/chart.js-3.9.1.tgz)
set(places /usr/share/javascript/chart.js ${PROJECT_BINARY_DIR}/chart.js/package/dist)
find_file(FLBENCH_CHART_JS chart.min.js PATHS ${places} NO_DEFAULT_PATH)
if(NOT FLBENCH_CHART_JS AND NOT EXISTS ${archive})
  file(DOWNLOAD https://github.com/chartjs/Chart.js/releases/download/v3.9.1/chart.js-3.9.1.tgz
    ${archive} TIMEOUT 30 STATUS ignored)
  file(TOUCH ${archive})  # a download that fails need not leave a file
  file(SHA256 ${archive} digest)
  if(digest STREQUAL 111e0751796f087a51e94dfed910ccfb1278fd30e584a6e48514dba9ae7e72c6)
    file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${PROJECT_BINARY_DIR}/chart.js)
    find_file(FLBENCH_CHART_JS chart.min.js PATHS ${places} NO_DEFAULT_PATH)
  endif()
endif()
if(NOT FLBENCH_CHART_JS)
  message(STATUS "Chart.js was not found; `flbench report` will need libjs-chart.js")
  set(FLBENCH_CHART_JS "")
endif()

# Header-only, because PyTorch's include folder shadows the system's fmt with another version.
# For the same reason, no interface between two layers passes a fmt type.
target_link_libraries(flbench_options INTERFACE fmt::fmt-header-only)
