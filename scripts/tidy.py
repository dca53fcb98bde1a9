# SPDX-License-Identifier: Apache-2.0
"""Runs clang-tidy on every C++ file of a build, and remembers which passed.

Files that the build compiles as one batch are checked as one. A file is checked again when its
command, the configuration, the tool or any file of the project that it includes has changed. CUDA
files are left to nvcc, whose warnings are errors.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CONFIG = ROOT / ".clang-tidy"
INCLUDE_ROOTS = (ROOT, ROOT / "backends/include")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "flbench/tidy"
# From version 22 it passes over system headers, which on PyTorch's halves its time.
TOOL = shutil.which("clang-tidy-22") or "clang-tidy"
# GCC's own flags, and those for its precompiled headers, which clang cannot read.
DROPPED = re.compile(r"-fpch-preprocess|-Winvalid-pch|-fopenmp|--coverage|-Werror|-Wno-.*")


def flags_of(command: str) -> list[str]:
    words = iter(shlex.split(command)[1:])
    flags = []
    for word in words:
        if word in ("-o", "-c", "-include"):
            next(words)
        elif not DROPPED.fullmatch(word):
            flags.append(word)
    return [*flags, "-w"]


@cache
def included_by(path: Path) -> list[Path]:
    names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    paths = dict.fromkeys(root / name for name in names for root in INCLUDE_ROOTS)
    return [path for path in paths if path.is_file()]


def is_checked(source: Path, build: Path) -> bool:
    if source.is_relative_to(build):
        return source.match("Unity/*.cxx")
    return source.suffix == ".cpp"


def closure(source: Path) -> list[Path]:
    found = [source]
    for path in found:
        found.extend(header for header in included_by(path) if header not in found)
    return found


def checked_singly(source: Path) -> list[Path]:
    """A batch's files that have using-declarations: unused ones are found in a main file alone."""
    files = included_by(source) if source.suffix == ".cxx" else []
    return [file for file in files if re.search(r"\busing [\w:]+::", file.read_text())]


def check(tool_version: str, source: Path, flags: list[str]) -> str:
    """Returns the findings."""
    digest = hashlib.sha256(f"{tool_version} {flags}".encode())
    for path in (CONFIG, *closure(source)):
        digest.update(path.read_bytes())
    passed = CACHE / digest.hexdigest()
    if passed.exists():
        return ""
    options = ["--quiet", f"--config-file={CONFIG}", f"--header-filter=^{ROOT}/[a-z]"]
    command = [TOOL, *options, str(source), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        return result.stdout or result.stderr
    passed.touch()
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()

    build = options.build.resolve()
    # Of a file that is built for several instruction sets, the last build is checked.
    sources = {
        source: flags_of(entry["command"])
        for entry in json.loads((build / "compile_commands.json").read_text())
        if is_checked(file := Path(entry["file"]), build)
        for source in (file, *checked_singly(file))
    }
    version = subprocess.check_output([TOOL, "--version"], text=True).split("\n")[0]
    CACHE.mkdir(parents=True, exist_ok=True)
    failures = 0
    with ThreadPoolExecutor(options.jobs) as pool:
        for findings in pool.map(partial(check, version), sources, sources.values()):
            print(findings, end="", flush=True)
            failures += bool(findings)
    print(f"clang-tidy: {len(sources)} files, {failures} with findings")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
