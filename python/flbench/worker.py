# SPDX-License-Identifier: Apache-2.0
"""The worker that `flbench` starts for anything in Python. It registers no device."""

import sys
import types
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import torch

from flbench._harness import benchmark as classes_in_python
from flbench._harness import bridge, peers, plugin_suites
from flbench._harness.bridge import BadInputError, Description, Remote
from flbench._harness.calls import Function
from flbench._harness.operator_variants import OperatorVariants, Variant
from flbench._harness.settings import compiles_every_case
from flbench._harness.unknown_operators import is_built_in, unknown_operator
from flbench._harness.user_sources import UserSources

Kernels = dict[str, dict[str, Function]]
"""The functions of --kernel, by benchmark and then by variant."""

_for_life = ExitStack()


@cache
def _import(path: Path) -> types.ModuleType:
    """From the source, never from bytecode, which a quick edit can leave looking current."""
    if not path.is_file():
        raise BadInputError(
            f"there is no file '{path}'; check the path, or start one with `flbench new`"
        )
    name = path.stem
    while name in sys.modules:
        name += "_"
    module = sys.modules[name] = types.ModuleType(name)
    module.__file__ = str(path)
    sys.path.append(str(path.parent))
    try:
        exec(compile(path.read_bytes(), path, "exec"), module.__dict__)
    except (Exception, SystemExit) as error:
        bridge.show_traceback(error)
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        raise BadInputError(f"cannot import '{path}': {cause}; fix the file") from error
    return module


def _function_in(kernel: Description) -> Function:
    path = Path(kernel["path"])
    module = _import(path.resolve())
    names = [kernel["function"]] if kernel["function"] else [path.stem, kernel["benchmark"]]
    for name in names:
        if callable(function := getattr(module, name, None)):
            return function  # type: ignore[no-any-return]
    is_plugin = not kernel["function"] and kernel["benchmark"] in plugin_suites.defined_names()
    raise BadInputError(
        f"'{path}' has no function {names[0]!r}; name one, as in {path}:my_function"
        + is_plugin * ", or give the file to --plugin if it defines the benchmark"
    )


class _CompilingAfresh:
    """So that torch.compile specializes on each case, as it would in a model with those shapes."""

    def __init__(self, variants: Callable[[Description], Remote]) -> None:
        self.variants = variants

    def __call__(self, description: Description) -> Remote:
        if "name" in description and "torch._dynamo" in sys.modules:
            torch.compiler.reset()
        return self.variants(description)


def _means_operator(name: str) -> bool:
    """A user's benchmark may have taken an operator's name."""
    is_taken = name in plugin_suites.defined_names() or name in classes_in_python.registered
    return is_built_in(name) and not is_taken


def _check_takes_kernels(benchmark: str, path: str, plugins: list[str]) -> None:
    if _means_operator(benchmark) or benchmark in plugin_suites.defined_names():
        return
    if benchmark in classes_in_python.registered:
        raise BadInputError(
            f"{benchmark} is made of classes, so it takes no function from '{path}'; add a class "
            "with flbench.register_benchmark"
        )
    if others := ", ".join(plugin_suites.defined_names()):
        if_own = f"name it as your files do, which define {others}"
    else:
        give = "make --plugin a Python file" if plugins else "add --plugin with a file"
        if_own = (
            f"{give} that calls flbench.define_benchmark; `flbench new FILE.py --op {benchmark}` "
            "writes one"
        )
    raise BadInputError(unknown_operator(benchmark, if_own))


def _python_kernels(settings: Description) -> Kernels:
    kernels: Kernels = defaultdict(dict)
    for kernel in settings["kernels"]:
        if kernel["path"].endswith(".py"):
            _import(Path(kernel["path"]).resolve())  # it may define the benchmark itself
            _check_takes_kernels(kernel["benchmark"], kernel["path"], settings["plugins"])
            kernels[kernel["benchmark"]][kernel["name"]] = _function_in(kernel)
    return kernels


def _add_variants(settings: Description, kernels: Kernels, device: torch.device) -> None:
    by_op: defaultdict[str, dict[str, Variant]] = defaultdict(dict)
    for op in filter(_means_operator, kernels):
        by_op[op] = {name: Variant(function) for name, function in kernels[op].items()}
    for peer in settings["peers"]:
        if any(kernel["name"] == peer for kernel in settings["kernels"]):
            raise BadInputError(f"a --kernel has the name of the peer {peer}; rename it")
        try:
            for op, variant in peers.variants_of(peer, device).items():
                if _means_operator(op):
                    by_op[op][peer] = variant
        except ImportError as error:
            bridge.call("add_note", f"{peer} is left out: {error}")
    for op, variants in by_op.items():
        functions_of_op = OperatorVariants(op, variants)
        opener = _for_life.enter_context(bridge.opener(_CompilingAfresh(functions_of_op)))
        bridge.call("add_suite", functions_of_op.definition(opener))


def _add_benchmarks(settings: Description, kernels: Kernels, device: torch.device) -> None:
    for name in plugin_suites.defined_names():
        benchmark = plugin_suites.benchmark_named(
            name, kernels.get(name, {}), settings["peers"], device, settings["seed"]
        )
        opener = _for_life.enter_context(bridge.opener(_CompilingAfresh(benchmark)))
        advice = {"advice": plugin_suites.FIXED_ARGUMENTS}
        bridge.call("add_suite", benchmark.definition(opener) | advice)
    for name, classes in classes_in_python.registered.items():
        suite = classes_in_python.ClassSuite(name, classes, device)
        bridge.call("add_suite", suite.definition(_for_life.enter_context(bridge.opener(suite))))


class _Loaded(Remote):
    """Answers with the user's files that have been loaded since it was last asked."""

    def __init__(self, settings: Description) -> None:
        kernels = [kernel["path"] for kernel in settings["kernels"]]
        self.sources = UserSources([*settings["plugins"], *kernels])

    def answer(self, message: Description) -> list[str]:
        return self.sources.new()


def _load(description: Description) -> Remote:
    settings, device = description["settings"], torch.device(description["device"])
    torch.manual_seed(settings["seed"])
    try:
        for plugin in settings["plugins"]:
            if plugin.endswith(".py"):
                _import(Path(plugin).resolve())
        kernels = _python_kernels(settings)
        _add_variants(settings, kernels, device)
        torch.set_float32_matmul_precision("highest")
        _add_benchmarks(settings, kernels, device)
    except ValueError as error:
        raise BadInputError(error) from error
    _for_life.enter_context(compiles_every_case(repeats=True))
    return _Loaded(settings)


def main() -> int:
    bridge.openers["worker"] = _load
    status: int = bridge.call("serve", sys.argv[1:])
    return status


if __name__ == "__main__":
    sys.exit(main())
