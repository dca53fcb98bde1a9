# SPDX-License-Identifier: Apache-2.0
"""Writes the manual's tables from the run files in reports/published/.

A table lies between `<!-- published: KIND ARGUMENT... -->` and `<!-- end -->` in a Markdown file.
published_tables.py has the kinds. With --check, it changes nothing and fails if any is out of date.
"""

import argparse
import re
import sys
from pathlib import Path

from published_tables import KINDS, Run

ROOT = Path(__file__).resolve().parents[1]
BLOCK = re.compile(r"(<!-- published: ([^>]*?) -->\n).*?(<!-- end -->)", re.DOTALL)


def updated(page: str, runs: list[Run]) -> str:
    def fill(block: re.Match[str]) -> str:
        kind, *arguments = block[2].split()
        if kind not in KINDS:
            raise ValueError(f"unknown table '{kind}'; use one of {', '.join(KINDS)}")
        return f"{block[1]}{KINDS[kind](runs, *arguments)}\n{block[3]}"

    if page.count("<!-- published:") != page.count("<!-- end -->"):
        raise ValueError("a table has no end; close it with <!-- end -->")
    return BLOCK.sub(fill, page)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--root", type=Path, default=ROOT)
    options = parser.parse_args()
    root: Path = options.root
    runs = [Run(path) for path in sorted(root.glob("reports/published/*.json"))]
    runs.sort(key=lambda run: run.platform == "cpu")
    stale = []
    for path in (root / "README.md", *root.glob("docs/*.md"), *root.glob("chapters/**/*.md")):
        page = path.read_text()
        try:
            fresh = updated(page, runs)
        except ValueError as error:
            print(f"{path}: {error}", file=sys.stderr)
            return 2
        if fresh != page:
            stale.append(path)
            if not options.check:
                path.write_text(fresh)
    for path in stale:
        print(f"{path} is out of date; run `make tables`" if options.check else f"wrote {path}")
    return int(options.check and bool(stale))


if __name__ == "__main__":
    sys.exit(main())
