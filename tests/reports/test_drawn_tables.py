# SPDX-License-Identifier: Apache-2.0
"""The published tables of the drawn layers."""

import sys

from helpers import ROOT, execute, result
from published import publish


def drawn(name_of_pass):
    done = execute(sys.executable, ROOT / "scripts/drawn_layers.py", name_of_pass)
    return done.stdout.strip().split(",")


def timed(shape, name_of_pass, speedup):
    params = {"shape": shape, "dtype": "bf16", "pass": name_of_pass}
    metrics = {"time.median_us": 5, "optimization.speedup_vs_stock": speedup}
    return result(5, benchmark="linear", timer="cold", params=params, metrics=metrics)


def test_the_summary_has_every_drawn_layer_and_no_other(tmp_path):
    worst, best, *rest = backward = drawn("backward")
    results = [timed(shape, "forward", 1) for shape in drawn("forward")]
    results += [timed(worst, "backward", 0.25), timed(best, "backward", 4)]
    results += [timed(shape, "backward", 1) for shape in rest]
    done = publish(tmp_path, [*results, timed("8x8x8", "backward", 0.1)], "drawn card")
    assert done.returncode == 0, done.stderr
    row = f"| linear backward | {len(backward)} | 1.00x | 0.25x at {worst} | 4.00x at {best} |"
    assert row in (tmp_path / "README.md").read_text()

    done = publish(tmp_path, results[1:], "drawn card")
    assert done.returncode == 2
    assert "lacks a speedup for some drawn layers' forward" in done.stderr
