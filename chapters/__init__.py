# SPDX-License-Identifier: Apache-2.0
"""The chapters whose subject lives in Python. `flbench run --chapter N` loads plugin.py."""
