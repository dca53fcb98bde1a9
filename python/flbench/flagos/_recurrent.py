# SPDX-License-Identifier: Apache-2.0
"""cuDNN wants an RNN's weights in one buffer, and nn.RNNBase arranges that for cuda alone."""

import copy
import functools

import torch

from flbench.flagos._devices import ON_GPU


def install() -> None:
    if not ON_GPU:
        return
    flatten_on_host = torch.nn.RNNBase.flatten_parameters

    @functools.wraps(flatten_on_host)
    def flatten_parameters(module: torch.nn.RNNBase) -> None:
        weights = module._flat_weights
        plain = (torch.Tensor, torch.nn.Parameter)
        if not weights or not all(type(w) in plain and w.is_flagos for w in weights):  # type: ignore[union-attr]
            return flatten_on_host(module)
        twin = object.__new__(torch.nn.RNNBase)
        twin.__dict__ = copy.copy(module.__dict__)
        twin.__dict__["_flat_weights"] = torch.ops.flagos._graph_inputs(weights)
        flatten_on_host(twin)
        with torch.no_grad():
            moved = torch.ops.flagos._graph_outputs(twin._flat_weights)
            for weight, place in zip(weights, moved, strict=True):
                if weight.data_ptr() != place.data_ptr():  # type: ignore[union-attr]
                    weight.set_(place)  # type: ignore[union-attr]

    torch.nn.RNNBase.flatten_parameters = flatten_parameters  # type: ignore[method-assign,assignment]
