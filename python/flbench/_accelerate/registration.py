# SPDX-License-Identifier: Apache-2.0
"""Lets transformers take "flbench" as its `attn_implementation` and `experts_implementation`.

Either may be imported first. Importing transformers takes seconds, so flbench waits for the program
to do that.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from flbench._accelerate import experts
from flbench._accelerate.attention import attention_forward

_MASKING = "transformers.masking_utils"
_MODELING = "transformers.modeling_utils"


def _register(modeling: ModuleType) -> None:
    if find_spec(_MASKING) is None:  # a release from before the interfaces
        return
    masking = import_module(_MASKING)
    modeling.AttentionInterface.register("flbench", attention_forward)
    masking.AttentionMaskInterface.register("flbench", masking.sdpa_mask)
    if find_spec(experts.HOME) is not None:
        import_module(experts.HOME).ExpertsInterface.register("flbench", experts.experts_forward)


class _Finder:
    """Finds that module as Python would, and registers once it has run."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name == _MODELING else None
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _register(module)

            spec.loader.exec_module = execute_and_register  # type: ignore[method-assign]
        return spec


def register_with_transformers() -> None:
    if _MODELING in sys.modules:
        _register(sys.modules[_MODELING])
    else:
        sys.meta_path.insert(0, _Finder())
