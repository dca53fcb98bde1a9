# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_platforms STATIC flbench_support ${CMAKE_DL_LIBS})
target_link_libraries(flbench_platforms PRIVATE ${FLBENCH_YAML} nlohmann_json::nlohmann_json)
flbench_tooling(flbench_platforms)
target_compile_definitions(flbench_platforms PRIVATE FLBENCH_GPU_PLATFORM="${FLBENCH_GPU_PLATFORM}")
target_include_directories(flbench_platforms PUBLIC ${PROJECT_SOURCE_DIR}/backends/include)
file(GLOB files CONFIGURE_DEPENDS *.conf *.json *.yml)
flbench_ship(share/flbench ${files})
flbench_ship_library(${FLBENCH_YAML})
