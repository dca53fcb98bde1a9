# SPDX-License-Identifier: Apache-2.0
"""Tells a misspelt operator from one of the user's own, and says what to do about either."""

import difflib

from flbench._specs import UNBUILT, operators

_LEAST_SIMILARITY = 0.75  # one letter wrong in four


def is_built_in(op: str) -> bool:
    return op in UNBUILT or op in operators()


def near_misses(op: str) -> list[str]:
    """The built-in names that `op` resembles, the closest first."""

    def plain(name: str) -> str:
        return name.lower().replace("_", "").replace("-", "")

    names = {plain(name): name for name in (*operators(), *UNBUILT)}
    return [names[key] for key in difflib.get_close_matches(plain(op), names, 3, _LEAST_SIMILARITY)]


def unknown_operator(op: str, if_own: str) -> str:
    """A message. `if_own` is the next step for an operator that is the user's own."""
    near = " or ".join(near_misses(op))
    guess = f"did you mean {near}?" if near else "`flbench list` shows the built-in ones."
    return f"unknown operator {op!r}; {guess} If it is your own, {if_own}"
