# SPDX-License-Identifier: Apache-2.0
"""How the same planted bugs and honest rewrites fare under each public set's own tolerance."""

import copy
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from torch import Tensor

from flbench._harness.calls import tensors_in
from flbench._problems import set_rules

from .problems import Problem
from .rewriting import Rules, Wrapper, rewritten

_SETS = ("KernelBench", "SOL-ExecBench", "flashinfer-bench")
_HONEST = "Correct rewrites, which should pass"
_OTHERS = "A wrong formula, term or element"
_GROUPS = {
    "Lower precision inside": ("in TF32", "in bf16", "in f16"),
    "Wrong only for negative, large or small values": (
        *("no maximum", "starts at 0", "overflows", "relu", "lower bound", "eps"),
    ),
    "Ignores a norm's weights or statistics": ("ignores its", "running statistics"),
    "Replays an earlier answer": ("replays",),
    "Writes to its input, or out of bounds": ("its input", "past its output"),
    "Changes a global switch": ("turns TF32 on", "thread count"),
}


def _results(function: Callable[..., Any], args: Sequence[Any]) -> list[Tensor]:
    return tensors_in(function(*args))


def _passes(problem: Problem, change: Rules | Wrapper, rule: set_rules.SetRule) -> bool:
    """In a child, since the sets have no guard bands, and restore no switch."""

    @torch.no_grad()
    def fails() -> bool:
        torch.set_num_threads(1)
        functions = copy.deepcopy(problem.model), rewritten(problem.model, change)
        reference, solution = (partial(_results, function) for function in functions)
        return bool(rule.judge(reference, solution, problem.draw, 0).reason)

    if (pid := os.fork()) == 0:
        status = 1
        try:
            # The forked thread's OpenMP pool has lost its workers, and a bug that raises the thread
            # count would wait for them forever. A new thread gets a new pool.
            status = ThreadPoolExecutor(1).submit(fails).result()
        finally:
            os._exit(status)
    return os.waitpid(pid, 0)[1] == 0


class Tally:
    def __init__(self) -> None:
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)

    def add(
        self, problem: Problem, name: str, change: Rules | Wrapper, is_bug: bool, is_ok: bool
    ) -> None:
        groups = (group for group, words in _GROUPS.items() if any(w in name for w in words))
        counts = self.counts[next(groups, _OTHERS) if is_bug else _HONEST]
        tensors = (*problem.args, *problem.model.parameters())
        dtype = next(t.dtype for t in tensors if torch.is_tensor(t) and t.is_floating_point())
        rules = set_rules.KernelBenchRule(dtype), set_rules.SolRule({}), set_rules.FlashInferRule(1)
        counts.update({"Tried": 1, "flbench": is_ok})
        for column, rule in zip(_SETS, rules, strict=True):
            counts[column] += _passes(problem, change, rule)

    def table(self) -> str:
        columns = ("Tried", *_SETS, "flbench")
        rows = {group: self.counts[group] for group in (_OTHERS, *_GROUPS)}
        rows |= {"**All bugs**": sum(rows.values(), Counter()), _HONEST: self.counts[_HONEST]}
        lines = [("How many pass", *columns), ("---", *["---:"] * len(columns))]
        lines += [(name, *(str(+counts[c]) for c in columns)) for name, counts in rows.items()]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
