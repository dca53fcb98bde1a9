# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_support STATIC)
target_link_libraries(flbench_support PRIVATE flbench_rapidjson flbench_xxhash)
flbench_tooling(flbench_support)
