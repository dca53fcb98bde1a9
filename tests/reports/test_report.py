# SPDX-License-Identifier: Apache-2.0
"""`flbench report`, with its page opened in headless Chromium."""

import html
import json
import re
import shutil

import pytest

from helpers import ROOT, assert_refused, execute, flbench, result, run_file

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
needs_browser = pytest.mark.skipif(not BROWSER, reason="no Chromium")
PUBLISHED = ROOT / "reports/published/nvidia-h200.json"
WATCH = "<script>errors = []; onerror = (message) => errors.push(message);</script>"
PROBE = """<script>
const charts = () => Object.fromEntries([...document.querySelectorAll("canvas")].map((canvas) =>
  [canvas.closest("section").id, Chart.getChart(canvas).data.datasets]));
const rows = () => [...document.querySelectorAll("tbody tr")];
const column = (index) => rows().map((row) => [...row.cells].at(index).textContent);
const choose = (id, value) => {
  byId(id).value = value;
  byId(id).dispatchEvent(new Event(id === "search" ? "input" : "change"));
};
const answer = JSON.stringify({ errors, value: (() => { %s })() });
document.body.replaceChildren(Object.assign(element("pre", answer), { id: "answer" }));
</script>"""


@pytest.fixture
def inspect(tmp_path):
    """What a script returns on the page of some run files."""

    def run(files, script, *flags, dark=False):
        page = tmp_path / "page.html"
        done = flbench("report", *files, "-o", page, *flags)
        assert done.returncode == 0, done.stderr
        text = page.read_text().replace("<head>", "<head>" + WATCH, 1)
        page.write_text((PROBE % script + "</body>").join(text.rsplit("</body>", 1)))
        browser = (
            BROWSER,
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-background-networking",
            f"--user-data-dir={tmp_path}/profile",
        )
        shown = execute(
            *browser,
            f"--blink-settings=preferredColorScheme={int(not dark)}",
            "--dump-dom",
            page.as_uri(),
        )
        answer = json.loads(
            html.unescape(re.search(r'<pre id="answer">(.*?)</pre>', shown.stdout, re.S)[1])
        )
        assert answer["errors"] == []
        return answer["value"]

    return run


@needs_browser
def test_every_chart_has_the_runs_figures(inspect):
    script = "choose('benchmark', 'silu'); choose('pass', 'forward'); return charts();"
    charts = inspect([PUBLISHED, PUBLISHED], script)
    assert set(charts) == {"stock", "baseline", "roofline", "samples", "scaling", "trend"}
    everything = json.loads(PUBLISHED.read_text())["results"]
    own = [
        r
        for r in everything
        if (r["benchmark"], r["variant"], r["params"].get("pass"))
        == ("silu", "optimized", "forward")
    ]

    def drawn(chart, axis):
        (dataset,) = (d for d in charts[chart] if d.get("label") == "optimized")
        return [point[axis] for point in dataset["data"]]

    def measured(key):
        return [r["metrics"][key] for r in own]

    assert drawn("stock", "x") == measured("optimization.speedup_vs_stock")
    assert drawn("baseline", "x") == measured("optimization.speedup")
    assert drawn("roofline", "y") == measured("roofline.achieved_tflops")
    assert drawn("scaling", "y") == measured("roofline.achieved_gbps")
    assert drawn("trend", "y") == measured("time.median_us")[:1] * 2
    assert [dot["x"] for dot in charts["samples"][1]["data"]] == [
        us for samples in own[0]["samples_us"] for us in samples
    ]


@needs_browser
def test_the_table_sorts_and_what_is_wrong_has_no_time(inspect, save):
    wrong = result(1, "d", status="wrong", reason="zeros", metrics={"time.median_us": 1})
    path = save(run_file(result(100, "a"), wrong, result(9, "b"), result(20, "c")))
    script = """
    const sort = () => {
      document.querySelectorAll("th button")[3].click();
      return column(0).map((name) => name[0]).join("");
    };
    return [sort(), sort(), column(3).at(-1), (choose("search", "b 8x8"), column(0))];"""
    assert inspect([path], script) == ["bcad", "acbd", "", ["b 8x8"]]


@needs_browser
def test_names_stay_text(inspect, save):
    name = "</script><img src=x onerror=errors.push(1)><!--{{page.css}}\u2028&amp;"
    odd = [
        result(5, name, variant, params={name: name, "shape": shape})
        for variant in (name, "__proto__")
        for shape in "48"
    ]
    path = save(run_file(*odd, result(1, status="failed", reason=name), device=name, commit=name))
    script = """return [
      document.title, column(1), document.images.length, column(-1).at(-1), Object.keys(charts()),
    ];"""
    assert inspect([path], script, "--title", name) == [
        name,
        [name, name, "__proto__", "__proto__", "optimized"],
        0,
        name,
        ["samples", "scaling"],
    ]


@needs_browser
def test_dark_and_empty(inspect, save):
    script = "return [getComputedStyle(document.body).backgroundColor, Object.keys(charts())];"
    assert inspect([save(run_file())], script, dark=True) == ["rgb(18, 21, 26)", []]


def test_a_disturbed_round_does_not_move_the_median(save):
    run = run_file(result(10, rounds=(1, 9, 9, 1, 9), disturbed_rounds=[1, 2]))
    page = flbench("report", save(run), "-o", "-").stdout
    (shown,) = json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', page)[1])["runs"]
    assert shown["results"][0]["metrics"]["time.median_us"] == pytest.approx(10, rel=0.01)


def test_the_page_fetches_nothing():
    page = flbench("report", PUBLISHED, "-o", "-").stdout
    assert "default-src 'none'" in page
    assert "Chart.js v3" in page
    assert not re.search(r"<(script|link|img)[^>]*\b(src|href)=", page)


def test_bad_input_loses_nothing(save):
    run, page = save(run_file(result(1))), save("earlier", "page.html")
    assert_refused(flbench("report", run, save("{"), "-o", page))
    assert_refused(flbench("report", run, "-o", run), "also an input")
    assert page.read_text() == "earlier"
    assert json.loads(run.read_text())["results"]
