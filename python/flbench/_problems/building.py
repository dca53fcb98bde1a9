# SPDX-License-Identifier: Apache-2.0
"""Builds a solution in its folder, and imports it."""

import fcntl
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from flbench._problems.modules import run_module
from flbench._problems.solution import NATIVE_LANGUAGES, Solution

_PACKAGE = "flbench_solution"
_LANGUAGE_MODULES = {
    "triton": "triton",
    "cute_dsl": "cutlass",
    "cutile": "cuda.tile",
    "cudnn_frontend": "cudnn",
    "tilelang": "tilelang",
}
_NEED_A_GPU = {*_LANGUAGE_MODULES, *NATIVE_LANGUAGES} - {"cpp"}
_CXX_SUFFIXES = (".cpp", ".cc", ".cxx", ".c")


def _cutlass_folder() -> Path:
    return Path(os.environ.get("CUTLASS_DIR", "/usr/local/cutlass"))


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def unsupported_reason(solution: Solution, device: torch.device) -> str:
    """What this machine lacks for the solution's language; empty if nothing."""
    for language in solution.languages:
        is_interpreted = language == "triton" and os.environ.get("TRITON_INTERPRET") == "1"
        if language in _NEED_A_GPU and device.type != "cuda" and not is_interpreted:
            return f"its language, {language}, needs a GPU"
        if language in _LANGUAGE_MODULES and not _is_installed(_LANGUAGE_MODULES[language]):
            return f"its language, {language}, is not installed"
    if "cutlass" in solution.languages and not (_cutlass_folder() / "include").is_dir():
        return "CUTLASS is not installed; set CUTLASS_DIR to a checkout of it"
    if solution.is_native and solution.binding == "tvm-ffi" and not _is_installed("tvm_ffi"):
        return "its binding is not installed; run `pip install apache-tvm-ffi`"
    return ""


@contextmanager
def _building_in(folder: Path, solution: Solution) -> Iterator[None]:
    """Ranks and rounds share the folder, and take turns in it."""
    folder.mkdir(parents=True, exist_ok=True)
    os.environ["TORCH_EXTENSIONS_DIR"] = str(folder / "extensions")
    with (folder / "turn").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        for stale in folder.glob("extensions/*/lock"):  # PyTorch would wait on it for ever
            stale.unlink()
        for path, text in solution.sources.items():
            file, data = folder / "sources" / path, text.encode(errors="replace")
            if not file.is_file() or file.read_bytes() != data:
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(data)
        yield


def _link_flags(solution: Solution) -> tuple[list[str], list[str]]:
    """And the include folders. PyTorch's wheels bring cuDNN, under a versioned name alone."""
    from torch.utils.cpp_extension import CUDA_HOME

    flags = list(solution.compile_options.get("ld_flags", ()))
    named = {word.lower() for word in (*solution.dependencies, *solution.languages)}
    flags += [f"-l{library}" for library in ("cublas", "cudnn") if library in named]
    includes = [_cutlass_folder() / "include", _cutlass_folder() / "tools/util/include"]
    if solution.binding == "tvm-ffi" and "cuda" in solution.languages:
        flags += ["-lcuda", "-lcublas"]
    if CUDA_HOME:
        flags += [f"-L{CUDA_HOME}/lib64", f"-L{CUDA_HOME}/lib64/stubs"]
    for library in Path(torch.__file__).parents[1].glob("nvidia/cudnn/lib/libcudnn.so.*"):
        if "-lcudnn" in flags:
            flags = [str(library) if flag == "-lcudnn" else flag for flag in flags]
            includes.append(library.parents[1] / "include")
    return flags, [str(folder) for folder in includes]


def _compiled(solution: Solution, folder: Path) -> Any:
    from torch.utils import cpp_extension

    files = [folder / "sources" / path for path in solution.sources]
    cxx = [str(file) for file in files if file.suffix in _CXX_SUFFIXES]
    cuda = [str(file) for file in files if file.suffix == ".cu"]
    link_flags, includes = _link_flags(solution)
    options: dict[str, Any] = {
        "name": "benchmark_kernel",  # which SOL-ExecBench's solutions may spell out
        "extra_cflags": list(solution.compile_options.get("cflags", ())),
        "extra_cuda_cflags": list(solution.compile_options.get("cuda_cflags", ())),
        "extra_ldflags": link_flags,
        "extra_include_paths": [str(folder / "sources"), *includes],
    }
    if solution.binding == "tvm-ffi":
        build = importlib.import_module("tvm_ffi.cpp").build
        library = build(cpp_files=cxx, cuda_files=cuda, build_directory=folder / "ffi", **options)
        return sys.modules["tvm_ffi"].load_module(library)
    with_cuda = bool(cuda) or not _NEED_A_GPU.isdisjoint(solution.languages)
    return cpp_extension.load(sources=cxx + cuda, with_cuda=with_cuda, **options)


def _entry_path(solution: Solution, folder: Path) -> Path:
    if solution.file and solution.file.suffix == ".py":
        return solution.file.absolute()
    return folder / "sources" / solution.entry_file


def source_names(solution: Solution, folder: Path) -> list[str]:
    """As the frames of its Python have them."""
    others = (folder / "sources" / path for path in solution.sources)
    return [str(path) for path in (_entry_path(solution, folder), *others)]


def load(
    solution: Solution, folder: Path, overrides: Mapping[str, str], namespace: Mapping[str, Any]
) -> Any:
    """Its module, which starts out with the names of `namespace`."""
    with _building_in(folder, solution):
        if solution.is_native:
            return _compiled(solution, folder)
        path = _entry_path(solution, folder)
        root = path.parents[solution.entry_file.count("/")]
        # Its sources may import each other by absolute or by relative names.
        is_packaged = root.is_relative_to(folder)  # or else its neighbours must hide no library
        sys.path.insert(0 if is_packaged else len(sys.path), str(root))
        sys.modules.setdefault(_PACKAGE, types.ModuleType(_PACKAGE)).__path__ = [str(root)]
        name = ".".join((_PACKAGE, *Path(solution.entry_file).parent.parts, path.stem))
        text = solution.sources[solution.entry_file]
        return run_module(name, text, str(path), overrides, namespace)
