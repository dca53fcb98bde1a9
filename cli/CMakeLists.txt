# SPDX-License-Identifier: Apache-2.0
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(flbench_cli ${sources})
set_target_properties(flbench_cli PROPERTIES OUTPUT_NAME flbench)
target_link_libraries(flbench_cli PRIVATE flbench_runner CLI11::CLI11 Threads::Threads)
flbench_tooling(flbench_cli)
target_compile_definitions(flbench_cli PRIVATE FLBENCH_VERSION="${PROJECT_VERSION}")
install(TARGETS flbench_cli DESTINATION bin)
