# SPDX-License-Identifier: Apache-2.0
"""Runs source text as a module, with tracebacks and inspect.getsource(), as Triton needs."""

import ast
import linecache
import sys
import types
from collections.abc import Mapping
from typing import Any

_OVERRIDE = "__flbench_override__"


def _assigned_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.Assign):
        targets = statement.targets
    elif isinstance(statement, ast.AnnAssign) and statement.value:
        targets = [statement.target]
    else:
        return []
    nodes = (node for target in targets for node in ast.walk(target))
    return [n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]


def assigned_names(text: str) -> list[str]:
    """The variables of the module's top level."""
    return [name for statement in ast.parse(text).body for name in _assigned_by(statement)]


def _value_of(word: str, old: Any) -> Any:
    """`8x16` is a shape."""
    if isinstance(old, str):
        return word
    try:
        if isinstance(old, list | tuple):
            return type(old)(ast.literal_eval(size) for size in word.split("x"))
        return ast.literal_eval(word.capitalize() if isinstance(old, bool) else word)
    except (ValueError, SyntaxError):
        raise ValueError(f"the value {word!r} cannot replace {old!r}") from None


def run_module(
    name: str,
    text: str,
    filename: str,
    overrides: Mapping[str, str],
    namespace: Mapping[str, Any],
) -> types.ModuleType:
    """An override follows each assignment to its name, so that what derives from it follows too."""
    tree = ast.parse(text, filename)
    statements, tree.body = tree.body, []
    for statement in statements:
        tree.body.append(statement)
        for variable in overrides.keys() & _assigned_by(statement):
            line = f"{variable} = {_OVERRIDE}({overrides[variable]!r}, {variable})"
            tree.body += ast.increment_lineno(ast.parse(line), statement.lineno - 1).body
    module = sys.modules[name] = types.ModuleType(name)
    vars(module).update({k: v for k, v in namespace.items() if not k.startswith("__")})
    vars(module).update({"__file__": filename, _OVERRIDE: _value_of})
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    exec(compile(tree, filename, "exec", dont_inherit=True), vars(module))
    return module
