# SPDX-License-Identifier: Apache-2.0
"""What flbench.pytest_plugin imports once a test uses its fixture."""
