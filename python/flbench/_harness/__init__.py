# SPDX-License-Identifier: Apache-2.0
"""Python's side of the harness: flbench.bench, and what the Python worker runs."""
