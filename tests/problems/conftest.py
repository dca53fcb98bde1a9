# SPDX-License-Identifier: Apache-2.0
import pytest

import flbench


@pytest.fixture(scope="session")
def judge(platform):
    """It only verifies, so that it can run beside other tests."""
    with flbench.Judge(platform, timer=None, threads=1) as pool:
        yield pool
