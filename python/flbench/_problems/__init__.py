# SPDX-License-Identifier: Apache-2.0
"""Reads the problems and solutions of KernelBench, SOL-ExecBench and flashinfer-bench."""
