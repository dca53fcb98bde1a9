# SPDX-License-Identifier: Apache-2.0
"""Turns an exception or a stack dump into a reason that a person or a model can act on."""

import linecache
import re
import traceback
from collections.abc import Collection
from pathlib import Path

_MOST_LINES = 5
_MOST_CHARACTERS = 1200
_MOST_OUTPUT = 8000
_COMPILER_ERROR = re.compile(r"\berror\b[^:]{0,12}:|undefined (reference|symbol)|cannot find -l")
_FRAME = re.compile(r'^ +File "(.*)", line (\d+) in ', re.MULTILINE)
_FOLDER = re.compile(r"(?<![\w.])/(?:[^\s/:'\"]+/)+")


def _gist(text: str) -> str:
    """A compiler's errors; or else the message's ends, since Triton's has its cause last."""
    lines = [line.strip() for line in text.splitlines() if line.strip(" ^~")]
    if errors := [_FOLDER.sub("", line) for line in lines if _COMPILER_ERROR.search(line)]:
        lines = [line for line in errors if not line.startswith("Error building")] or errors
        lines = lines[:_MOST_LINES]
    elif len(lines) > _MOST_LINES:
        lines = [*lines[:2], "...", *lines[-3:]]
    return " | ".join(lines)[:_MOST_CHARACTERS]


def _place(file: str, line: int, text: str) -> str:
    return f", at line {line} of {Path(file).name}" + (f": `{text[:200]}`" if text else "")


def described(error: BaseException, files: Collection[str] = ()) -> str:
    """With the innermost line of those `files` that led to it."""
    text = f"{type(error).__name__}: {_gist(str(error))}".removesuffix(": ")
    if isinstance(error, SyntaxError) and error.filename:
        place = _place(error.filename, error.lineno or 0, (error.text or "").strip())
        return f"{type(error).__name__}: {error.msg}{place}"
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in files]
    if not frames:
        return text
    file, line = frames[-1].filename, frames[-1].lineno or 0
    return text + _place(file, line, linecache.getline(file, line).strip())


def is_build_error(error: BaseException) -> bool:
    """Triton compiles a kernel at its first call."""
    names = {kind.__name__ for kind in type(error).__mro__}
    return not names.isdisjoint(("CompilationError", "PTXASError")) or str(error).startswith(
        ("Error building extension", "ninja exited")
    )


def compiler_output(error: BaseException) -> str:
    """Its start, since the first errors cause the rest; and without the command lines."""
    lines = (line for line in str(error).splitlines() if " -isystem " not in line)
    return "\n".join(lines)[:_MOST_OUTPUT]


def place_in_dump(log: str, sources: dict[str, str]) -> str:
    """Where faulthandler found a solution, given its sources by file name; empty if nowhere."""
    for file, number in _FRAME.findall(log):
        if file in sources:
            lines = sources[file].splitlines()[int(number) - 1 :]
            return _place(file, int(number), lines[0].strip() if lines else "")
    return ""


def is_in_reference(log: str) -> bool:
    return any(file.endswith("/_verify/reference.py") for file, _ in _FRAME.findall(log))
