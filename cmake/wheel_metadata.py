# SPDX-License-Identifier: Apache-2.0
"""Tells scikit-build-core what a wheel depends on: the very PyTorch that it is built against."""

from collections.abc import Mapping
from importlib import metadata
from typing import Any


def dynamic_metadata(_settings: Mapping[str, Any], _project: Mapping[str, Any]) -> dict[str, Any]:
    release = metadata.version("torch").partition("+")[0]
    return {"dependencies": [f"torch=={release}"]}
