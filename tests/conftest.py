# SPDX-License-Identifier: Apache-2.0
import json
import os
import shutil
import sys

import pytest

from helpers import PREFIX, flbench, has_gpu

sys.path.insert(0, str(PREFIX / "python"))
os.environ["FLAGOS_STRICT"] = "1"  # so that stock can never pass for a kernel of ours
# A process that registers the device cannot run the other tests; test_device.py starts these.
collect_ignore = [] if os.environ.get("FLBENCH_DEVICE_TESTS") else ["device"]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("first"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("no GPU")
    if item.get_closest_marker("ncu") and not shutil.which("ncu"):
        pytest.skip("no ncu")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_tuning_table(tmp_path_factory):
    os.environ.pop("FLAGOS_TUNING_TABLE", None)
    os.environ["XDG_CONFIG_HOME"] = str(tmp_path_factory.mktemp("config"))
    os.environ["FLBENCH_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def platform(request):
    return request.param


@pytest.fixture
def fresh_seed_and_counts():
    """For tests that have imported both; the command's own tests need neither."""
    sys.modules["torch"].manual_seed(0)
    sys.modules["flbench"].reset_kernel_counts()


@pytest.fixture
def our_kernels():
    """The default route leaves some calls to stock. For tests that have imported flbench."""
    with sys.modules["flbench"].route("optimized"):
        yield


@pytest.fixture
def may_decline(monkeypatch):
    monkeypatch.delenv("FLAGOS_STRICT")


@pytest.fixture
def save(tmp_path):
    """Writes JSON, text or bytes to a new file."""

    def write(content, name=None):
        path = tmp_path / (name or f"{len(list(tmp_path.iterdir()))}.json")
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def compare(save):
    """The JSON comparison of two runs, whose exit status must agree with the process's."""

    def run(baseline, candidate, *flags):
        done = flbench("compare-runs", save(baseline), save(candidate), "--format", "json", *flags)
        assert done.stdout, done.stderr
        comparison = json.loads(done.stdout)
        assert comparison["exit_status"] == done.returncode
        return comparison

    return run
