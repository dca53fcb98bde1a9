# SPDX-License-Identifier: Apache-2.0
"""A solution's sources, and how they are to be built and called."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from flbench._problems.files import json_value, python_text, reading

NATIVE_LANGUAGES = frozenset(("cuda_cpp", "cutlass", "cudnn", "cublas", "cuda", "cpp"))
_SAMPLE = re.compile(r"_sample_(\d+)")


@dataclass(frozen=True)
class Solution:
    name: str
    sources: Mapping[str, str] = field(default_factory=dict)
    """By their paths within its build folder."""
    entry_file: str = ""
    entry: str = ""
    """The function or class, if it is not the format's usual one."""
    file: Path | None = None
    """Where it was read. A Python file is imported from there, beside its neighbours."""
    definition: str = ""
    languages: Sequence[str] = ()
    binding: str = "torch"
    dependencies: Sequence[str] = ()
    takes_outputs: bool | None = None
    """Destination-passing style. None leaves it to the function's signature."""
    compile_options: Mapping[str, Sequence[str]] = field(default_factory=dict)
    defect: str = ""
    """Why it cannot be built, if reading it has shown that."""

    @property
    def is_native(self) -> bool:
        return not NATIVE_LANGUAGES.isdisjoint(self.languages)

    @property
    def needs_compiler(self) -> bool:
        return self.is_native or any("cpp_extension" in text for text in self.sources.values())

    @property
    def sample(self) -> int | None:
        found = _SAMPLE.search(self.name)
        return int(found[1]) if found else None

    def digest(self) -> str:
        parts = (self.sources, self.languages, self.binding, self.compile_options, str(self.file))
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def from_python(name: str, text: str, entry: str = "", file: Path | None = None) -> Solution:
    entry_file = file.name if file else "solution.py"
    return Solution(name, {entry_file: text}, entry_file, entry, file)


def _checked_path(text: str) -> str:
    path = PurePosixPath(text)
    if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in text:
        raise ValueError(f"the source path {text!r} leaves the build folder")
    return str(path)


def _sources(listed: Sequence[Mapping[str, Any]], file: Path | None) -> dict[str, str]:
    """SOL-ExecBench reads a source with missing or empty content from beside the solution."""
    sources: dict[str, str] = {}
    for source in listed:
        path, content = _checked_path(source["path"]), source.get("content")
        if file is not None and (
            content is None or (not content and (file.parent / path).is_file())
        ):
            beside = (file.parent / path).resolve()
            if not beside.is_relative_to(file.parent.resolve()):
                raise ValueError(f"the source {path!r} is a link out of the solution's folder")
            content = beside.read_text("utf-8-sig")
        if path in sources or not isinstance(content, str):
            raise ValueError(f"the source {path!r} is listed twice, or has no content")
        sources[path] = content
    return sources


def _words(values: Any) -> list[str]:
    return [values] if isinstance(values, str) else [str(value) for value in values or ()]


def _from_fields(name: str, fields: Mapping[str, Any], file: Path | None) -> Solution:
    spec, sources = fields["spec"], _sources(fields["sources"], file)
    entry_file, _, entry = spec["entry_point"].partition("::")
    if (entry_file := _checked_path(entry_file)) not in sources:
        raise ValueError(f"the entry point's file {entry_file!r} is not among the sources")
    is_sol = "languages" in spec
    options = spec.get("compile_options")
    defaults = {"cuda_cflags": ["-O3", "--use_fast_math"], "ld_flags": ["-lcuda"]}
    return Solution(
        name,
        sources,
        entry_file,
        entry,
        file,
        str(fields.get("definition", "")),
        [word.lower() for word in _words(spec["languages" if is_sol else "language"])],
        spec.get("binding") or ("torch" if is_sol else "tvm-ffi"),
        _words(spec.get("dependencies")),
        bool(spec.get("destination_passing_style", True)),
        {} if options is None else {k: _words(v) for k, v in (defaults | options).items()},
    )


def from_json(fields: Any, fallback_name: str, file: Path | None = None) -> Solution:
    """One that is malformed has a defect, which costs it alone."""
    known = fields if isinstance(fields, Mapping) else {}
    name = str(known.get("name") or fallback_name)
    try:
        with reading(file or name):
            return _from_fields(name, fields, file)
    except ValueError as error:
        definition = str(known.get("definition", ""))
        return Solution(name, file=file, definition=definition, defect=str(error))


def read_solution(path: Path, entry: str = "") -> Solution:
    try:
        if path.suffix == ".py":
            return from_python(entry or path.stem, python_text(path), entry, path)
        return from_json(json_value(path), path.stem, path)
    except ValueError as error:
        return Solution(path.stem, file=path, defect=str(error))
