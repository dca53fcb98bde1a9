# SPDX-License-Identifier: Apache-2.0
"""The published table of how the timers agree."""

from pathlib import Path

from helpers import result
from published import publish


def test_the_timers_have_a_table_of_their_own(tmp_path: Path) -> None:
    def timed(us: float, timer: str, dtype: str, variant: str = "optimized") -> object:
        params = {"shape": "8x8", "dtype": dtype, "pass": "forward"}
        figures = {"time.median_us": us}
        return result(us, variant=variant, timer=timer, params=params, metrics=figures)

    study = [timed(us, timer, "f16") for timer, us in {"cold": 9, "kernel": 6, "wall": 20}.items()]
    others = [timed(4, "cold", "bf16"), timed(5, "cold", "bf16", "stock")]
    results = [*study, timed(11, "cold", "f16", "stock"), *others]
    done = publish(tmp_path, results, "timers card", "operators card bf16 f16")
    page = tmp_path / "README.md"
    assert done.returncode == 0, done.stderr
    timers, operators, _ = page.read_text().split("<!-- end -->")
    assert "| gelu 8x8 f16 forward, optimized | 9 | 6 | 20 |" in timers
    assert "| Median difference from `cold` |  | -3.0 | +11.0 |" in timers
    assert "| gelu 8x8 | 4 |" in operators
    assert " f16 |" not in operators
