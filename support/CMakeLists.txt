# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_support STATIC)
flbench_batch(flbench_support)
