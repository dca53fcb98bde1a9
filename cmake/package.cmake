# SPDX-License-Identifier: Apache-2.0
# What goes beside the binaries: the Python package, the public headers, the CMake package and a
# record of the build.

# A wheel has the Python package above the tree, and so leaves this component out.
block()
  set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME python)
  file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
    python/flbench/*.py python/flbench/py.typed)
  flbench_ship_tree(. ${modules})
endblock()
file(GLOB headers CONFIGURE_DEPENDS backends/include/flbench/*)
flbench_ship(include/flbench ${headers})

# What an operator or a benchmark outside the tree includes.
file(GLOB headers CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}
  backends/platforms/tuning_table.h backends/routing/*.h harness/benchmark.h harness/registry.h
  harness/suite.h harness/check/*.h metrics/catalog.h ops_spec/*/*.h ops_spec/*/*.cuh)
flbench_ship_tree(include/flbench/lab ${headers})

# What `flbench new` makes its starting files from.
file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ops_baseline/*/* ops_spec/*/*.cpp)
flbench_ship_tree(share/flbench/sources ${sources})

include(CMakePackageConfigHelpers)
set(version_file ${PROJECT_BINARY_DIR}/flbench-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
flbench_ship(lib/cmake/flbench cmake/flbench-config.cmake cmake/locate_torch.cmake ${version_file})

string(TOUPPER ${CMAKE_BUILD_TYPE} config)
string(STRIP "${CMAKE_CXX_FLAGS} ${CMAKE_CXX_FLAGS_${config}}" flags)
if(FLBENCH_COVERAGE)
  string(APPEND flags " --coverage")
endif()
# Written at every build, since the commit changes with no change to the configuration.
set(record ${PROJECT_BINARY_DIR}/share/flbench/build.json)
add_custom_target(flbench_build_record ALL VERBATIM BYPRODUCTS ${record} COMMENT "Recording the build"
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${record} -DSOURCE=${PROJECT_SOURCE_DIR}
    -Dflbench=${PROJECT_VERSION} -Dtorch=${FLBENCH_TORCH_VERSION} -Dtorch_dir=${FLBENCH_TORCH_DIR}
    -Dpython=${FLBENCH_PYTHON} "-Dcompiler=${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}" "-Dbuild_flags=${flags}"
    "-Dcuda_toolkit=${FLBENCH_GPU_TOOLKIT}" "-Dsdk_defines=${FLBENCH_SDK_DEFINES}"
    -P ${CMAKE_CURRENT_LIST_DIR}/build_record.cmake)
install(FILES ${record} DESTINATION share/flbench)

flbench_ship_library(benchmark::benchmark)
