# SPDX-License-Identifier: Apache-2.0
"""The pytest fixture `bench`, with which a kernel's test is its benchmark too.

Every pytest run in an environment with the wheel loads this file, so it imports flbench, and with
that PyTorch, only once a test asks for the fixture. The wheel has a copy outside the package.
"""

import os
import tempfile
from collections.abc import Callable, Generator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from flbench import BenchResult

_UNREPORTED = pytest.StashKey[list[dict[str, Any]]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("flbench", "verifying and timing kernels with the fixture `bench`")
    group.addoption(
        "--flbench-json",
        metavar="FILE",
        help="write all results to this run file, for `flbench compare-runs` and `flbench report`",
    )
    group.addoption(
        "--flbench-verify-only", action="store_true", help="verify the kernels, and report no times"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.pluginmanager.register(_Session(config), "flbench-session")


@pytest.fixture
def _flbench_runs(request: pytest.FixtureRequest) -> list[dict[str, Any]]:
    """The test's results. Its name tells our `bench` from a project's own fixture of that name."""
    runs: list[dict[str, Any]] = request.node.stash.setdefault(_UNREPORTED, [])
    return runs


@pytest.fixture
def bench(
    request: pytest.FixtureRequest, _flbench_runs: list[dict[str, Any]]
) -> Callable[..., "BenchResult"]:
    """flbench.bench, which here fails the test unless every function passes, and records its
    results for the summary and for --flbench-json."""
    from flbench._testing.recorder import Recorder

    return Recorder(request.node, request.config.getoption("flbench_verify_only"), _flbench_runs)


def _lock_files(worker_input: dict[str, Any]) -> list[Path]:
    stem = f"flbench-{os.getuid()}-{worker_input['testrunuid']}"
    return [Path(tempfile.gettempdir(), f"{stem}.{name}") for name in ("turnstile", "machine")]


def _uses_bench(item: pytest.Item) -> bool:
    return "_flbench_runs" in getattr(item, "fixturenames", ())


class _Session:
    """Results travel on the tests' reports, which is how xdist brings them to its controller."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.worker_input: dict[str, Any] | None = getattr(config, "workerinput", None)
        self.takes_turns = False
        self.locks: set[Path] = set()
        self.runs: dict[tuple[str, str], list[dict[str, Any]]] = {}
        """By test and phase. A test that is run again replaces its results."""
        self.ending: list[str] = []
        name = config.getoption("flbench_json")
        self.path = None if name is None else config.invocation_params.dir / name
        if self.path and (self.path.suffix != ".json" or self.path.is_dir()):
            raise pytest.UsageError(f"--flbench-json cannot write {name!r}; name a .json file")
        if self.path and not os.access(self.path.parent, os.W_OK | os.X_OK):
            raise pytest.UsageError(
                f"--flbench-json cannot write {name!r}; name a file in a folder that you can write"
            )

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        self.locks.update(_lock_files(node.workerinput))

    def pytest_unconfigure(self) -> None:
        for path in self.locks:
            path.unlink(missing_ok=True)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        is_timed = not self.config.getoption("flbench_verify_only")
        self.takes_turns = is_timed and any(map(_uses_bench, session.items))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        if self.worker_input is None or not self.takes_turns:
            yield
            return
        from flbench._testing.turns import turn

        turnstile, machine = _lock_files(self.worker_input)
        with turn(turnstile, machine, is_alone=_uses_bench(item)):
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, None]:
        outcome = yield
        if runs := item.stash.get(_UNREPORTED, None):
            outcome.get_result().flbench_runs = runs.copy()
            runs.clear()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.worker_input is None and (runs := getattr(report, "flbench_runs", None)):
            self.runs[report.nodeid, report.when] = runs

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.worker_input is not None or self.config.getoption("collectonly"):
            return
        if self.runs:
            from flbench._testing.session_results import SessionResults

            results = SessionResults([(test, runs) for (test, _), runs in self.runs.items()])
            self.ending = results.summary()
        if self.path is None:
            return
        try:
            if not self.runs:
                raise ValueError("no test has called `bench`; select one that does")
            is_interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED
            is_complete = not (is_interrupted or session.shouldstop or session.shouldfail)
            results.save(self.path, is_complete)
            self.ending.append(f"wrote {self.path}")
        except ValueError as error:
            self.ending.append(f"did not write {self.path}: {error}")
            session.exitstatus = session.exitstatus or pytest.ExitCode.USAGE_ERROR

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self.ending:
            terminalreporter.section("flbench")
        for line in self.ending:
            terminalreporter.line(line)
