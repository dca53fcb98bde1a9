# SPDX-License-Identifier: Apache-2.0
"""The linear-attention operators of flbench.ops."""
