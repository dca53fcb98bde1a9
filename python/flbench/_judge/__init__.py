# SPDX-License-Identifier: Apache-2.0
"""Judges solutions to problems, each in a process of its own that is forked from a warm one."""
