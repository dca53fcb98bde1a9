# SPDX-License-Identifier: Apache-2.0
"""The manual's links and figures, and the script that writes its tables."""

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


def typed_timings(text):
    """The table rows outside `published` markers that have a unit of time or rate, or a speedup."""
    text = re.sub(r"<!-- published:.*?<!-- end -->|`[^`\n]*`", "", text, flags=re.DOTALL)
    return re.findall(r"^\|.*(?:\b(?:us|ms|TFLOP/s|GB/s)|\dx)\b.*", text, re.MULTILINE)


def test_no_table_of_kernel_timings_is_typed():
    assert len(typed_timings("| Case | us |\n| 4x16 `2x` | 3 |\n| gelu | 1.5x |\n")) == 2
    names = ("performance", "results", "gemm", "attention", "linear-attention")
    for page in (*(ROOT / f"docs/{name}.md" for name in names), *ROOT.glob("chapters/**/*.md")):
        # That section times the flagos device and no kernel, by scripts that it names.
        text = re.sub(r"^## The device\n.*?(?=^## |\Z)", "", prose(page), flags=re.M | re.S)
        assert typed_timings(text) == [], page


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
    for shape, timed_pass, variant, scale in [
        ("1x9", "forward", "optimized", 1),
        ("1x9", "forward", "stock", 2),
        ("1x9", "forward", "sdpa_flash", 1.5),
        ("1x9", "backward", "optimized", 3),
        ("1x9", "backward", "stock", 4),
        ("1x7", "forward", "optimized", 5),
    ]:
        metrics = {
            "time.median_us": scale,
            "roofline.achieved_tflops": 100 * scale,
            "roofline.of_same_size_copy_pct": 10.1 * scale,
            "memory.peak_bytes": 2**20 * scale,
        }
        params = {"shape": shape, "dtype": "bf16", "pass": timed_pass}
        run["results"].append(result(scale, "sdpa", variant, params=params, metrics=metrics))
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
    ("marker", "rows"),
    [
        ("tflops card sdpa", ["| sdpa 1x9 | 100 | 300 |", "| sdpa 1x7 | 500 |  |"]),
        ("bandwidth card sdpa,1x7 sdpa,1x9,forward", ["| sdpa 1x7 | 50% |", "| sdpa 1x9 | 10% |"]),
        ("memory card sdpa,1x9", ["| sdpa 1x9 | 1 | 2 | 3 | 4 |"]),
        ("headline card sdpa", ["| sdpa 1x9 forward | 1 | 1.50x | SDPA flash |"]),
        ("operators card bf16", ["| sdpa 1x9 | 1 | 3 |"]),  # 1x7 was not run beside stock
    ],
)
def test_a_table_has_the_cases_that_its_marker_picks(update, marker, rows):
    status, page = update(f"<!-- published: {marker} -->\n<!-- end -->")
    assert (status, page.splitlines()[3:-1]) == (0, rows)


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
