# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_metrics STATIC)
target_link_libraries(flbench_metrics PRIVATE flbench_boost_math)
flbench_tooling(flbench_metrics)
