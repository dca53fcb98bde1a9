# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_metrics STATIC)
