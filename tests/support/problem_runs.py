# SPDX-License-Identifier: Apache-2.0
"""Results as `flbench run --problem` writes them. Stock takes 600 us."""

from helpers import result

STOCK_US = 600


def _of_problem(name, variant, us, fields):
    number = name.split("_")[0]
    problem = {"format": "kernelbench", "file": f"{name}.py", "level": 1}
    if number.isdigit():
        problem["id"] = int(number)
    made = result(
        us, name, variant, rounds=(1, 1, 1), **{"params": {}, "problem": problem} | fields
    )
    if made["status"] != "ok" or made["timer"] == "none":
        made["samples_us"] = []
    return made


def stock(name, **fields):
    return _of_problem(name, "stock", STOCK_US, fields)


def solution(name, variant, speedup=None, passes=None, **fields):
    if speedup:
        fields["metrics"] = {"optimization.speedup_vs_stock": speedup}
    if passes is not None:
        errors = {"max_abs_error": 0.25, "max_rel_error": 0.5}
        fields["set_verdict"] = {"passes": passes, "reason": "", **errors}
    return _of_problem(name, variant, STOCK_US / (speedup or 1), fields)


SMALL_SET = [
    stock("1_a"),
    solution("1_a", "slow", 0.6, passes=True),
    solution("1_a", "quick", 3, passes=True, sample=0),
    solution("1_a", "sloppy", status="wrong", cause="values", reason="off by 1%", passes=True),
    stock("2_b"),
    solution("2_b", "even", 1, passes=False),
    stock("3_c"),
    solution("3_c", "typo", status="failed", cause="compile", log="error: expected ';'"),
    stock("4_d", status="failed", cause="reference"),
    solution("4_d", "unjudged", status="skipped", cause="reference"),
]
