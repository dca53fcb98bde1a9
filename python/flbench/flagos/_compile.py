# SPDX-License-Identifier: Apache-2.0
"""Sends torch.compile's default backend through _inductor.py when a graph uses flagos.

Inductor lets a device add a code generator, but not borrow another's, so the entry is wrapped.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_any_only


def _uses_flagos(graph: torch.fx.GraphModule) -> bool:
    values = [node.meta.get("example_value") for node in graph.graph.nodes]
    return tree_any_only(torch.Tensor, lambda tensor: tensor.device.type == "flagos", values)


def install() -> None:
    backend = torch._TorchCompileInductorWrapper
    compile_as_usual: Callable[..., Any] = backend.__call__

    @functools.wraps(compile_as_usual)
    def compile_graph(
        self: Any, graph: torch.fx.GraphModule, inputs: Sequence[Any], **more: Any
    ) -> Any:
        if not _uses_flagos(graph):
            return compile_as_usual(self, graph, inputs, **more)
        from flbench.flagos._inductor import compile_on_backing  # Inductor takes seconds to import

        return compile_on_backing(graph, inputs, self.config)

    backend.__call__ = compile_graph  # type: ignore[method-assign,assignment]
