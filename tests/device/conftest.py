# SPDX-License-Identifier: Apache-2.0
import pytest
import torch

import flbench.flagos


@pytest.fixture(autouse=True)
def _fresh(fresh_seed_and_counts):
    torch.backends.cudnn.allow_tf32 = False


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and flbench.flagos.PLATFORM == "cpu":
        pytest.skip("the backing device is a CPU")
