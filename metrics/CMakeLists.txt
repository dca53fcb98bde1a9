# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_metrics STATIC)
flbench_batch(flbench_metrics)
