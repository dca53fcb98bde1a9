# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_reports STATIC flbench_metrics flbench_support nlohmann_json::nlohmann_json)
target_link_libraries(flbench_reports PRIVATE flbench_rapidjson ${CMAKE_DL_LIBS})
flbench_tooling(flbench_reports)

file(GLOB page CONFIGURE_DEPENDS html/*.html html/*.css html/*.js)
flbench_ship(share/flbench/page ${page} ${FLBENCH_CHART_JS})
