# SPDX-License-Identifier: Apache-2.0
"""Writes the starting files of `flbench new` into a folder: each operator's baseline as one file
that stands alone, and its composition in Python. So they are as right as what the tests run."""

import ast
import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LICENSE = "// SPDX-License-Identifier: Apache-2.0\n"
OWN_INCLUDE = re.compile(r'^#include "(ops_baseline/.*)"\n', re.M)
INCLUDE = re.compile(r"^#include .*\n", re.M)
REGISTRATION = re.compile(r'^FLBENCH_(?:KERNEL|BASELINE)\("([\w:]+?)(?:_backward)?",[^;]*;\n', re.M)
# Where one file closes its namespaces and the next opens the same.
SEAM = re.compile(
    r"(}  // namespace\n)?}  // namespace flbench::baseline\n\n+namespace flbench::baseline {\n"
    r"(?(1)namespace {\n)"
)


def inlined(path: Path, seen: set[Path]) -> str:
    """Its text after that of the baseline's headers which it includes, with no opening comments."""
    if path in seen:
        return ""
    seen.add(path)
    text = path.read_text()
    before = "".join(inlined(ROOT / name, seen) for name in OWN_INCLUDE.findall(text))
    text = re.sub(r"\A(//.*\n)+|^(#pragma once|// NOLINT.*|// Built for.*)\n", "", text, flags=re.M)
    return before + OWN_INCLUDE.sub("", text) + "\n"


def operands_of(op: str) -> str:
    """The comment that opens its spec, which says what its kernels see."""
    for path in sorted((ROOT / "ops_spec").rglob("*.cpp")):
        comment = re.split(r"^#include", path.read_text().removeprefix(LICENSE), flags=re.M)[0]
        if re.search(rf"\b{op}((,| and)\s(// )?\w+)*:", comment):
            return comment
    raise ValueError(f"no spec opens with a comment on {op}")


def kernel_file(op: str, source: str, suffix: str) -> str:
    source = REGISTRATION.sub(lambda line: line[0] if line[1] == op else "", source)
    includes = sorted(set(INCLUDE.findall(source)), key=lambda line: ('"' in line, line))
    body = re.sub(r"\n{3,}|\A\n+", "\n\n", SEAM.sub("", INCLUDE.sub("", source)))[1:]
    return (
        "// A plain kernel to start from. It is right, and as slow as flbench's baseline.\n//\n"
        f"//   flbench run {op} --kernel @NAME@{suffix}\n"
        f"//   flbench verify {op} --kernel @NAME@{suffix}\n//\n"
        '// For an input that it does not handle, return flbench::declined("the reason").\n//\n'
        + operands_of(op)
        + "".join(includes)
        + body.replace("flbench::baseline", "flbench::mine")
        .replace('"baseline"', '"@NAME@"')
        .rstrip()
        + "\n"
    )


def python_file(op: str, function: str) -> str:
    imports = {
        "import torch\n": "torch.",
        "import torch.nn.functional as F\n": "F.",
        "from torch import Tensor\n": "Tensor",
    }
    return (
        '"""A function to start from. Put a Triton kernel, or any other, in its place.\n\n'
        f"    flbench run {op} --kernel @NAME@.py\n\n"
        "Its backward is autograd's, if it has one. For an input that it does not handle, raise\n"
        'NotImplementedError.\n"""\n\n'
        + "".join(line for line, use in imports.items() if use in function)
        + f"\n\n{function}\n"
    )


def functions_in(module: str) -> dict[str, str]:
    text = (ROOT / "python/flbench" / module).read_text()
    nodes = (node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef))
    return {node.name: ast.get_source_segment(text, node) or "" for node in nodes}


def with_helpers(op: str, functions: dict[str, str]) -> str:
    """After the private functions that it needs, each of which comes before its callers."""
    text = functions[op]
    for name in reversed(functions):
        if name.startswith("_") and re.search(rf"\b{name}\(", text):
            text = f"{functions[name]}\n\n\n{text}"
    return text


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for pattern in ("*/*_cpu.cpp", "*/*_gpu.cu"):
        for path in (ROOT / "ops_baseline").glob(pattern):
            source = inlined(path, set())
            for op in filter(str.isidentifier, set(REGISTRATION.findall(source))):
                (folder / (op + path.suffix)).write_text(kernel_file(op, source, path.suffix))
    functions = functions_in("_compositions.py") | functions_in("_recurrences.py")
    for name in ("kda", "gated_delta_rule", "dplr_delta_rule", "rwkv7"):
        chunked = functions[f"chunk_{name}"]
        functions[f"fused_recurrent_{name}"] = chunked.replace("chunk_", "fused_recurrent_", 1)
    for op in functions:
        if not op.startswith("_"):
            (folder / f"{op}.py").write_text(python_file(op, with_helpers(op, functions)))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
