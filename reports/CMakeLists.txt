# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_reports STATIC flbench_metrics flbench_support nlohmann_json::nlohmann_json)
flbench_batch(flbench_reports)
