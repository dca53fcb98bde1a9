# SPDX-License-Identifier: Apache-2.0
"""Finds the SDK that a platform's manifest describes, and prints it as JSON for sdk.cmake.

It needs no build, so `make` stops at once on a machine without the SDK. `flbench doctor` follows
the same rules.
"""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import yaml

MANIFESTS = Path(__file__).resolve().parents[1] / "backends/platforms"
Discovery = dict[str, Any]


class MissingError(Exception):
    """Its text is a cause, then the next step."""


def find_root(discovery: Discovery) -> Path:
    sdk, variables = discovery["sdk"], discovery.get("root_variables", [])
    for variable in variables:
        if folder := os.environ.get(variable):
            if Path(folder).is_dir():
                return Path(folder).absolute()
            raise MissingError(
                f"cannot find the {sdk}: {variable} is '{folder}', which is not a folder; "
                "set it to the SDK's root"
            )
    folders = discovery.get("root_folders", [])
    for folder in folders:
        if Path(folder).is_dir():
            return Path(folder)
    places = ", ".join([*(f"${variable}" for variable in variables), *folders])
    advice = f", or set {variables[0]} to its root" if variables else ""
    raise MissingError(f"cannot find the {sdk}: looked in {places}; install it{advice}")


def find_compiler(discovery: Discovery, root: Path) -> list[str]:
    """The program, and any words that follow it in the variable."""
    variable = discovery.get("compiler_variable", "")
    words = os.environ.get(variable, "").split() or [str(root / discovery["compiler"])]
    if program := shutil.which(words[0]):
        return [str(Path(program).absolute()), *words[1:]]
    advice = f", or set {variable} to its path" if variable else ""
    raise MissingError(f"cannot run the compiler {words[0]}; reinstall the SDK{advice}")


def find_file(name: str, root: Path, folders: list[str]) -> Path:
    places = [root / folder for folder in folders]
    for place in places:
        if (place / name).is_file():
            return place / name
    looked = ", ".join(map(str, places))
    raise MissingError(f"cannot find {name}: looked in {looked}; reinstall the SDK")


def compiler_environment(discovery: Discovery, root: Path) -> list[str]:
    """As arguments of `cmake -E env`, so that the build's own search paths come after the SDK's."""
    paths = discovery.get("compiler_environment", {})
    words = [f"{name}={root / path}" for name, path in paths.items()]
    for variable, key in ("PATH", "program_folders"), ("LD_LIBRARY_PATH", "library_folders"):
        for folder in reversed(discovery.get(key, [])):
            if (root / folder).is_dir():
                words += ["--modify", f"{variable}=path_list_prepend:{root / folder}"]
    return words


def describe(platform: str, torch: Path | None) -> dict[str, str]:
    """Lists are joined as CMake's are."""
    manifest = yaml.safe_load((MANIFESTS / f"{platform}.yml").read_bytes())
    discovery = manifest["discovery"]
    root = find_root(discovery)
    compiler = find_compiler(discovery, root)
    includes, libraries = (discovery.get(f"{kind}_folders", []) for kind in ("include", "library"))
    find_file("cuda_runtime.h", root, includes)
    lists = {
        "compiler": compiler,
        "environment": compiler_environment(discovery, root),
        "compiler_flags": discovery.get("compiler_flags", []),
        "defines": discovery.get("defines", []),
        "kernel_defines": [
            f"FLBENCH_GPU_PLATFORM_NAME={platform}",
            f"FLBENCH_GPU_LANES={manifest['lanes']}",
            f"FLBENCH_GPU_PTX={'ptx' in manifest.get('capabilities', []):d}",
        ],
        "include_folders": [root / folder for folder in includes if (root / folder).is_dir()],
        "library_folders": [root / folder for folder in libraries if (root / folder).is_dir()],
        "libraries": [
            find_file(f"lib{name}.so", root, libraries) for name in discovery.get("libraries", [])
        ],
    }
    if torch and not (torch / "lib/libc10_cuda.so").is_file():
        raise MissingError(
            f"the PyTorch in {torch} has no GPU libraries, and forwarding to stock kernels needs "
            f"them; set PYTHON to a Python with {discovery['pytorch']}"
        )
    joined = {key: ";".join(map(str, items)) for key, items in lists.items()}
    return {"name": discovery["sdk"], "root": str(root), **joined}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platform")
    parser.add_argument("--torch", type=Path, help="the folder of the PyTorch to build against")
    options = parser.parse_args()
    names = sorted(path.stem for path in MANIFESTS.glob("*.yml"))
    if options.platform not in names:
        problem = f"unknown platform '{options.platform}'; use {', '.join(names)} or auto"
    else:
        try:
            print(json.dumps(describe(options.platform, options.torch)))
            return 0
        except MissingError as error:
            problem = f"platform '{options.platform}' cannot be built: {error}"
        except (KeyError, TypeError, AttributeError, yaml.YAMLError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            problem = f"{options.platform}.yml describes no SDK: {cause}; see docs/platforms.md"
    print(f"flbench: {problem}", file=sys.stderr)
    return 2


if __name__ == "__main__":
    sys.exit(main())
