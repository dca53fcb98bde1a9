# SPDX-License-Identifier: Apache-2.0
"""Imports each chapter's variants, which register themselves."""

import importlib
import sys
from pathlib import Path

FOLDER = Path(__file__).parent

sys.path.insert(0, str(FOLDER.parent))
for pattern in ("ch*/baseline_*.py", "ch*/optimized_*.py"):
    for path in sorted(FOLDER.glob(pattern)):
        importlib.import_module(f"chapters.{path.parent.name}.{path.stem}")
