# SPDX-License-Identifier: Apache-2.0
"""Inductor's kernels for flagos, by way of the backing device.

Tracing and autograd stay on flagos, since autograd cannot run on a plain GPU in this process. The
forward and backward graphs that result are each rewritten for the backing device, compiled as any
other, and called on views of the same memory.
"""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._inductor.compile_fx import compile_fx, compile_fx_inner
from torch._subclasses.fake_tensor import FakeTensor, in_kernel_invocation_manager
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map

from flbench.flagos._devices import ON_GPU, backing_of

_KERNEL_OPTIONS = 6  # its place among the arguments of flex_attention


def _is_flagos(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type == "flagos"


def _on_backing(value: Any) -> Any:
    if isinstance(value, torch.device):
        return backing_of(value)
    if not _is_flagos(value):
        return value
    with _disable_current_modes(), torch.no_grad():
        if not isinstance(value, FakeTensor):
            return torch.ops.flagos._graph_inputs([value])[0]
        with (
            in_kernel_invocation_manager(value.fake_mode),
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
        ):
            geometry = value.detach()
        return FakeTensor(value.fake_mode, geometry, backing_of(value.device))


def _move_to_backing(module: GraphModule) -> None:
    for node in module.graph.nodes:
        node.args, node.kwargs = map_aggregate((node.args, node.kwargs), _on_backing)
        if "val" in node.meta:
            node.meta["val"] = tree_map(_on_backing, node.meta["val"])
        if node.op != "get_attr":
            continue
        held = attrgetter(node.target)(module)
        if isinstance(held, GraphModule):
            _move_to_backing(held)
        elif _is_flagos(held):
            path, _, name = node.target.rpartition(".")
            setattr(module.get_submodule(path), name, _on_backing(held))
    module.recompile()


def _convert(values: list[Any], places: list[int], views: Callable[..., Any]) -> None:
    places = [place for place in places if values[place] is not None]
    if places:
        for place, view in zip(places, views([values[place] for place in places]), strict=True):
            values[place] = view


class _BackingCode:
    """Compiled code for the backing device that takes and returns flagos tensors."""

    def __init__(self, graph: GraphModule, inputs: Sequence[Any], **options: Any) -> None:
        self._boxed_call = True  # it takes one list
        results = graph.graph.output_node().args[0]
        self.inputs = [place for place, value in enumerate(inputs) if _is_flagos(value)]
        self.outputs = [
            place
            for place, node in enumerate(results)  # type: ignore[arg-type]
            if isinstance(node, Node) and _is_flagos(node.meta.get("val"))
        ]
        _move_to_backing(graph)
        self.code = compile_fx_inner(graph, [_on_backing(value) for value in inputs], **options)

    def __call__(self, args: list[Any]) -> list[Any]:
        # In place, since the code empties the list to free each input as early as it can.
        _convert(args, self.inputs, torch.ops.flagos._graph_inputs.default)
        results = list(self.code(args))
        _convert(results, self.outputs, torch.ops.flagos._graph_outputs.default)
        return results


def _fits_cpu_flex_attention(graph: GraphModule) -> bool:
    """Inductor's flex_attention for a CPU has no backward, and gives no statistics. PyTorch asks
    for them on any other device, so the request is dropped here if the graph does not read them."""
    higher_order = torch.ops.higher_order
    calls = graph.graph.find_nodes(op="call_function", target=higher_order.flex_attention)
    if graph.graph.find_nodes(op="call_function", target=higher_order.flex_attention_backward):
        return False
    if any(result.args[1] != 0 and result.users for call in calls for result in call.users):
        return False
    for call in calls:
        call.update_arg(_KERNEL_OPTIONS, {**call.args[_KERNEL_OPTIONS], "OUTPUT_LOGSUMEXP": False})
    return True


def _compile_graph(graph: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
    if ON_GPU or _fits_cpu_flex_attention(graph):
        return _BackingCode(graph, inputs, **options)
    return make_boxed_func(graph)


def compile_on_backing(graph: GraphModule, inputs: Sequence[Any], config: dict[str, Any]) -> Any:
    # AOTAutograd's cache would store that code without its views. Inductor's own still works.
    with torch._functorch.config.patch(
        enable_autograd_cache=False, enable_remote_autograd_cache=False
    ):
        return compile_fx(graph, inputs, inner_compile=_compile_graph, config_patches=config)
