# SPDX-License-Identifier: Apache-2.0
"""Makes a problem for the verifier out of a Python reference, a check, or both."""
