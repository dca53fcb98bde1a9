# SPDX-License-Identifier: Apache-2.0
"""Finds out what `flbench doctor` asks. Each argument is FUNCTION or FUNCTION:ARGUMENT, and gets a
line of JSON. The judging is left to the caller."""

import importlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any


def pytorch() -> dict[str, object]:
    import torch

    return {
        "version": str(torch.__version__),
        "paths": [torch.__file__, str(Path(torch.__file__).resolve())],
        "has_gpu_kernels": torch.backends.cuda.is_built(),
    }


def cuda_available() -> bool:
    import torch

    return torch.cuda.is_available()


def cuda_devices() -> int:
    import torch

    return torch.cuda.device_count()


def gpus() -> list[dict[str, object]]:
    import torch

    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [{"name": card.name, "lanes": card.warp_size} for card in cards]


def flagos_devices() -> int:
    return int(importlib.import_module("flbench.flagos").device_count())


def triton_backends() -> list[str]:
    return sorted(importlib.import_module("triton.backends").backends)


def module(name: str) -> str:
    return str(getattr(importlib.import_module(name), "__version__", ""))


def worst_error(result: Any, exact: Any) -> float:
    """Finite, since JSON has no other numbers."""
    return float((result.cpu() - exact).abs().nan_to_num(nan=sys.float_info.max).max())


def matmul_error(device: str) -> float:
    """A library may keep its faster arithmetic for larger GEMMs, so two sizes are tried."""
    import torch

    torch.manual_seed(0)
    pairs = [(torch.randn(m, 128), torch.randn(128, n)) for m, n in ((64, 32), (1024, 1024))]
    return max(worst_error(a.to(device) @ b.to(device), a.double() @ b.double()) for a, b in pairs)


def softmax_error(device: str) -> float:
    """Of flbench's own kernel, relative to the largest output."""
    import torch

    os.environ["FLAGOS_STRICT"] = "1"
    flbench = importlib.import_module("flbench")
    x = torch.linspace(-4, 4, 5 * 1000).reshape(5, 1000)
    exact = x.double().softmax(-1)
    with flbench.route("optimized"):
        return worst_error(flbench.ops.softmax(x.to(device), -1) / exact.max(), exact / exact.max())


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what an import prints is no answer
    print(file=answers)  # ends any line that a start-up file began
    for question in sys.argv[1:]:
        name, *arguments = question.split(":", 1)
        function: Callable[..., object] = globals()[name]
        try:
            answer = {"probed": function(*arguments)}
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            answer = {"probed": None, "error": cause.encode(errors="replace").decode()}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
