# SPDX-License-Identifier: Apache-2.0
"""flbench.Benchmark, in a worker."""

import pytest

from helpers import QUICK, ROOT, assert_refused, by_variant, flbench, measure

EXAMPLE = ROOT / "examples/my_benchmark_class.py"
VARIANTS = f"""
import runpy, torch, flbench
Base = runpy.run_path({str(EXAMPLE)!r})["Running"]

class Wrong(Base):
    def run(self): self.results = [self.values.cumsum(0) + 1]
class Stale(Base):
    first = None
    def run(self):
        self.first = self.first or [self.values.cumsum(0)]
        self.results = self.first
class Silent(Base):
    def run(self): pass
class Twice(Base):
    def run(self): self.results = [self.values.cumsum(0)] * 2
class Unchecked(Base):
    expected = flbench.Benchmark.expected
class Elsewhere(Base):
    def setup(self): raise NotImplementedError("not on this machine")

for kind in Wrong, Stale, Silent, Twice, Unchecked, Elsewhere:
    flbench.register_benchmark("running_sum", kind.__name__, kind)
"""


@pytest.mark.alone
def test_the_example(platform):
    case = ("running_sum", "--plugin", EXAMPLE, "--param", "elements=0300", "--platform", platform)
    result = by_variant(measure(*case, *QUICK))["optimized"]
    assert (result["timer"], result["params"]) == ("wall", {"elements": "300"})
    assert result["metrics"]["work.bytes"] == 8 * 300
    assert result["metrics"]["kernel.calls"] == 1


def test_what_is_wrong_gets_no_time(save):
    case = ("running_sum", "--plugin", save(VARIANTS, "variants.py"), "--platform", "cpu")
    results = by_variant(measure(*case, command="verify", status=1))
    for name, status, words in [
        ("Wrong", "wrong", "out of tolerance"),
        ("Stale", "wrong", "replays"),
        ("Silent", "wrong", "no output"),
        ("Twice", "wrong", "2 outputs"),
        ("Unchecked", "failed", "expected()"),
        ("Elsewhere", "skipped", "not on this machine"),
    ]:
        assert results[name]["status"] == status
        assert words in results[name]["reason"]


def test_bad_input(save):
    done = flbench("run", "running_sum", "--plugin", EXAMPLE, "--param", "elements=many")
    assert_refused(done, "'many'")
    done = flbench(
        "list", "--plugin", save("import flbench as f; f.register_benchmark('a', 'b', int)", "a.py")
    )
    assert done.returncode == 2
    assert "subclass of flbench.Benchmark" in done.stderr
