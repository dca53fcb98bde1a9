# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_runner STATIC flbench_reports flbench_platforms)
flbench_tooling(flbench_runner)
flbench_ship(share/flbench doctor/probe.py)
