# SPDX-License-Identifier: Apache-2.0
"""scripts/update_tables.py, on a checkout that has one run file and one page."""

import json
import sys

from helpers import ROOT, execute, run_file


def publish(root, results, *markers):
    """The run is named `card`, and its tables go to the README in `root`."""
    (root / "reports/published").mkdir(parents=True, exist_ok=True)
    (root / "reports/published/card.json").write_text(json.dumps(run_file(*results)))
    page = "".join(f"<!-- published: {marker} -->\n<!-- end -->\n" for marker in markers)
    (root / "README.md").write_text(page)
    return execute(sys.executable, ROOT / "scripts/update_tables.py", "--root", root)
