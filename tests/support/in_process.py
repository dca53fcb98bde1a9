# SPDX-License-Identifier: Apache-2.0
"""flbench.bench, quickly and quietly."""

import flbench


def bench(*args, **options):
    return flbench.bench(*args, **{"timer": "wall", "budget": 0.01, "quiet": True, **options})


def verdicts(result):
    return [each["status"] for each in result.results]
