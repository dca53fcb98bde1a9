# SPDX-License-Identifier: Apache-2.0
"""Prints the starting file of `flbench new`: `python -m flbench._starters REQUEST`, in JSON.

For a built-in operator, it is the baseline as one file that stands alone, or the composition in
Python. So it is as right as what the tests run.
"""

import ast
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterator
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from flbench import _native
from flbench._benchmark_starter import benchmark_starter
from flbench._harness.unknown_operators import is_built_in, near_misses, unknown_operator
from flbench._specs import spec_of
from flbench.ops._linear_attention import recurrences
from flbench.ops._operator import COMPOSITIONS

_SOURCES = _native.PREFIX / "share/flbench/sources"
_REGISTRATIONS = ("FLBENCH_BASELINE(", "FLBENCH_KERNEL(")


def _is_comment(line: str) -> bool:
    return line.startswith("//")


def _registers(line: str, op: str) -> bool:
    return line.startswith(_REGISTRATIONS) and (f'("{op}",' in line or f'("{op}_backward",' in line)


def _baseline_of(op: str, family: str, suffix: str) -> Path | None:
    for path in sorted((_SOURCES / "ops_baseline" / family).iterdir()):
        suits = path.suffix == suffix or (path.suffix == ".cpp" and not path.stem.endswith("_cpu"))
        if suits and any(_registers(line, op) for line in path.read_text().splitlines()):
            return path
    return None


def _inlined(path: Path, is_for_gpu: bool, seen: set[Path]) -> Iterator[str]:
    """Its lines for one device, with the baselines' headers in place of their includes."""
    seen.add(path)
    is_taken: bool | None = None  # inside an #ifdef for the device
    text = re.sub(
        r"^(FLBENCH_KERNEL\(.*,)\n +", r"\1 ", path.read_text(), flags=re.M
    )  # one line each
    for line in dropwhile(_is_comment, text.splitlines()):
        if line == "#ifdef FLBENCH_FOR_GPU":
            is_taken = is_for_gpu
        elif is_taken is not None and line in ("#else", "#endif"):
            is_taken = not is_taken if line == "#else" else None
        elif is_taken is False or line.startswith(("#pragma once", "// NOLINT")):
            continue
        elif not line.startswith('#include "ops_baseline/'):
            yield line
        elif (header := _SOURCES / line.split('"')[1]) not in seen:
            yield from _inlined(header, is_for_gpu, seen)


def _kernel_file(op: str, file: Path, spec: Path, baseline: Path) -> str:
    lines = [
        line
        for line in _inlined(baseline, file.suffix == ".cu", set())
        if not line.startswith(_REGISTRATIONS) or _registers(line, op)
    ]
    includes = {line for line in lines if line.startswith("#include")}
    body = "\n".join(line for line in lines if line not in includes)
    opening = [
        "// A plain kernel to start from. It is right, and as slow as flbench's baseline.",
        "//",
        f"//   flbench run {op} --kernel {file}",
        f"//   flbench verify {op} --kernel {file}",
        "//",
        '// For an input that it does not handle, return flbench::declined("the reason").',
        "//",
        *takewhile(_is_comment, spec.read_text().splitlines()[1:]),
        *sorted(includes, key=lambda line: ('"' in line, line)),
    ]
    body = body.replace("flbench::baseline", "flbench::mine").replace(
        '"baseline"', f'"{file.stem}"'
    )
    return "\n".join(opening) + re.sub(r"\n{3,}", "\n\n", f"\n\n{body}\n")


def _composition_of(op: str) -> Callable[..., Any] | None:
    """A decoding operator of linear attention has the recurrence of its chunked form."""
    return COMPOSITIONS.get(op) or vars(recurrences).get(op.replace("fused_recurrent_", "chunk_"))


def _source_of(function: Callable[..., Any], name: str) -> str:
    """Under another name, after the private functions that it calls, each of which is defined
    before its callers."""
    text = inspect.getsource(function).replace(f"def {function.__name__}(", f"def {name}(", 1)
    (definition,) = ast.parse(text).body
    if isinstance(definition, ast.FunctionDef) and definition.decorator_list:
        definition.decorator_list = []
        del definition.args.kwonlyargs[-1], definition.args.kw_defaults[-1]  # variant
        text = ast.unparse(definition) + "\n"
    for helper, value in reversed(function.__globals__.items()):
        if inspect.isfunction(value) and re.search(rf"(?<![\w.])(?=_){helper}\(", text):
            text = f"{inspect.getsource(value)}\n\n{text}"
    return text


def _python_file(op: str, file: Path, composition: Callable[..., Any]) -> str:
    source = _source_of(composition, op)
    imports = {
        "import torch\n": r"\btorch\.",
        "import torch.nn.functional as F\n": r"\bF\.",
        "from torch import Tensor\n": r"(?<!\.)Tensor",
    }
    return (
        '"""A function to start from. Put a Triton kernel, or any other, in its place.\n\n'
        f"    flbench run {op} --kernel {file}\n\n"
        "Its backward is autograd's, if it has one. For an input that it does not handle, raise\n"
        'NotImplementedError.\n"""\n\n'
        + "".join(line for line, use in imports.items() if re.search(use, source))
        + f"\n\n{source}"
    )


def starter(op: str, file: Path) -> str:
    """Raises ValueError."""
    spec = _SOURCES.joinpath("ops_spec", *Path(spec_of(op).source).parts[-2:])
    baselines = {suffix: _baseline_of(op, spec.parent.name, suffix) for suffix in (".cpp", ".cu")}
    composition = _composition_of(op)
    if baseline := baselines.get(file.suffix):
        return _kernel_file(op, file, spec, baseline)
    if file.suffix == ".py" and composition:
        return _python_file(op, file, composition)
    others = " or ".join(
        suffix for suffix, found in (baselines | {".py": composition}).items() if found
    )
    raise ValueError(f"{op} has no starting file in {file.suffix}; end the name with {others}")


def _reply(op: str, name: str, usual_suffix: str, is_own: bool) -> dict[str, str]:
    """As cli/new.cpp reads it. Raises ValueError."""
    if is_built_in(op):
        if is_own:
            raise ValueError(f"{op} is a built-in operator; give yours another name, or drop --own")
        file = Path(name if Path(name).suffix else name + usual_suffix)
        return {"suffix": file.suffix, "text": starter(op, file), "flag": "--kernel"}
    if near_misses(op) and not is_own:
        raise ValueError(unknown_operator(op, "add --own"))
    file = Path(name if Path(name).suffix else f"{name}.py")
    return {"suffix": file.suffix, "text": benchmark_starter(op, file), "flag": "--plugin"}


if __name__ == "__main__":
    try:
        print(json.dumps(_reply(**json.loads(sys.argv[1]))))
    except ValueError as error:
        print(error, end="")
        sys.exit(2)
