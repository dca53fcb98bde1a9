# SPDX-License-Identifier: Apache-2.0
"""The manual's links, and the script that writes its tables."""

import json
import re
import sys

import pytest

from helpers import ROOT, execute, result, run_file

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("chapters/**/*.md")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\(([^):]+)\)", prose(page))]
    assert len(links) > 100
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), (page, link)
        assert not anchor or anchor in anchors(target), (page, link)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in readme] == []


@pytest.fixture
def update(tmp_path):
    def timed(variant, us, **metrics):
        metrics = {f"optimization.{key}": value for key, value in metrics.items()}
        return result(us, variant=variant, metrics={"time.median_us": us, **metrics})

    run = run_file(
        timed("baseline", 1),
        timed(
            "optimized", 10, speedup_vs_stock=3, speedup_vs_stock_low=0.9, speedup_vs_stock_high=4
        ),
        timed("compile", 12),
        result(0, variant="liger", status="wrong"),
        timed("stock", 30),
    )
    (tmp_path / "reports/published").mkdir(parents=True)
    (tmp_path / "reports/published/card.json").write_text(json.dumps(run))

    def call(text, *flags):
        page = tmp_path / "README.md"
        page.write_text(text)
        done = execute(
            sys.executable, ROOT / "scripts/update_tables.py", "--root", tmp_path, *flags
        )
        return done.returncode, page.read_text()

    return call


def test_a_typed_figure_is_found_and_replaced(update):
    typed = "before\n<!-- published: headline card gelu,8x8 -->\n| 99x |\n<!-- end -->\nafter\n"
    assert update(typed, "--check") == (1, typed)
    status, page = update(typed)
    assert status == 0
    assert page.splitlines()[4:] == [
        "| gelu 8x8 | 10 | ≈3.00x | 1.20x | torch.compile |",
        "<!-- end -->",
        "after",
    ]
    assert update(page, "--check") == (0, page)


@pytest.mark.parametrize(
    "text",
    [
        "<!-- published: headline card silu -->\n<!-- end -->",
        "<!-- published: headline other gelu -->\n<!-- end -->",
        "<!-- published: pie -->\n<!-- end -->",
        "<!-- published: peers card -->\nprose\n<!-- published: peers card -->\n<!-- end -->",
    ],
)
def test_a_bad_marker_changes_nothing(update, text):
    assert update(text) == (2, text)
