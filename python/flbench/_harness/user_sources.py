# SPDX-License-Identifier: Apache-2.0
"""The user's own files among all that a worker has loaded. The runner keeps a digest of each."""

import sys
import sysconfig
import time
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.metadata import PathDistribution
from pathlib import Path

from flbench import _native

_STARTED = time.time()
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib")).resolve()
_OURS = {_native.PACKAGE, _native.PREFIX.resolve()}


@cache
def _records_in(folder: Path) -> list[Path]:
    """Those of the packages that are installed there, if any are."""
    return list(folder.glob("*.dist-info"))


@cache
def _own_installs(folder: Path) -> dict[str, Path]:
    """What was installed there from a checkout or a file, and not from an index: each top-level
    name, and the RECORD that has the hashes of its files."""
    return {
        file.parts[0]: record / "RECORD"
        for record in _records_in(folder)
        if (record / "direct_url.json").exists()
        for file in PathDistribution(record).files or ()
    }


def _mapped_libraries() -> Iterator[str]:
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        if line.endswith(b".so"):
            yield line.split(maxsplit=5)[-1].decode(errors="surrogateescape")


class UserSources:
    def __init__(self, named: Iterable[str]) -> None:
        self.named = {Path(path).resolve() for path in named}
        self.homes = {path.parent for path in self.named}
        self.seen: set[str] = set()

    def _source_of(self, path: Path, roots: set[Path]) -> Path | None:
        """The file whose digest stands for this one. None for a library's, or one just built."""
        folders = path.parents
        if path in self.named or not _OURS.isdisjoint(folders) or "/torchinductor_" in str(path):
            return None
        for folder in roots.intersection(folders):
            return _own_installs(folder).get(path.relative_to(folder).parts[0])
        is_old = path.is_file() and path.stat().st_mtime < _STARTED
        return path if is_old and _STANDARD_LIBRARY not in folders else None

    def new(self) -> list[str]:
        """Since the last call: imported modules, and libraries from beside the user's files."""
        names = {
            file
            for name, module in list(sys.modules.items())
            if name.partition(".")[0] not in ("torch", "triton")  # with what those generate
            and isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
        } - self.seen
        libraries = set(_mapped_libraries()) - self.seen
        self.seen |= names | libraries
        names |= {name for name in libraries if not self.homes.isdisjoint(Path(name).parents)}
        searched = {Path(entry).resolve() for entry in sys.path} - self.homes
        roots = set(filter(_records_in, searched))
        sources = {self._source_of(Path(name).resolve(), roots) for name in names}
        return sorted(str(source) for source in sources if source)
