# SPDX-License-Identifier: Apache-2.0
"""`flbench report`, with its page opened in headless Chromium."""

import html
import json
import re
import shutil

import pytest

from helpers import ROOT, assert_refused, execute, flbench, result, run_file
from problem_runs import SMALL_SET, solution, stock

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
needs_browser = pytest.mark.skipif(not BROWSER, reason="no Chromium")
PUBLISHED = ROOT / "reports/published/nvidia-h200.json"
WATCH = "<script>errors = []; onerror = (message) => errors.push(message);</script>"
PROBE = """<script>
const charts = () => Object.fromEntries([...document.querySelectorAll("canvas")].map((canvas) =>
  [canvas.closest("section").id, Chart.getChart(canvas).data.datasets]));
const rows = () => [...document.querySelectorAll("#results tbody tr")];
const texts = (selector) => [...document.querySelectorAll(selector)].map((at) => at.innerText);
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
    script = "choose('benchmark', 'silu'); choose('pass', 'forward'); "
    script += """const bars = (id) =>
      [...byId(id).querySelectorAll(".bar[title^=optimized]")].map((bar) => bar.textContent);
    return [charts(), bars("stock"), bars("baseline")];"""
    charts, over_stock, over_baseline = inspect([PUBLISHED, PUBLISHED], script)
    assert set(charts) == {"roofline", "samples", "scaling", "trend"}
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

    for bars, key in ((over_stock, "speedup_vs_stock"), (over_baseline, "speedup")):
        assert [bar.lstrip("~") for bar in bars] == [
            f"{speedup:.2f}x" for speedup in measured(f"optimization.{key}")
        ]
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


def faster(speedup, *names, **fields):
    return result(10, *names, metrics={"optimization.speedup_vs_stock": speedup}, **fields)


@needs_browser
def test_long_names_are_whole(inspect, save, tmp_path):
    stem = "a_name_that_goes_on_" * 4
    run = run_file(*(faster(2, stem + a + stem, stem + b) for a in "12" for b in "12"))
    for folder in "ab":
        (tmp_path / folder).mkdir()
    files = [save(run, f"{folder}/run.json") for folder in "ab"]
    script = """const ticks = (id, axis) => Chart.getChart(byId(id).querySelector("canvas"))
      .scales[axis].ticks.map((tick) => tick.label.join(""));
    const spills = (at) => at.scrollWidth > at.clientWidth;
    return [
      texts("#stock .name").slice(1), texts("#stock .legend span"), ticks("samples", "y"),
      ticks("trend", "x"), [...document.querySelectorAll(".name, .legend")].some(spills),
    ];"""
    cases, legend, variants, runs, spills = inspect(files, script)
    assert cases == [f"{stem}{a}{stem} 8x8" for a in "12"]
    assert legend == variants == [stem + "1", stem + "2"]
    assert runs == list(map(str, files))
    assert not spills


@needs_browser
def test_a_tile_compares_the_same_cases_under_one_timer(inspect, save):
    run = run_file(
        faster(1, "hard"),
        faster(9, "easy"),
        faster(4, "easy", "peer"),
        faster(7, "easy", timer="kernel"),
    )
    tiles = inspect([save(run)], "return texts('#tiles .tile').slice(2);")
    assert [" ".join(tile.split()) for tile in tiles] == [
        "3.00x optimized over stock, geometric mean of 2 cases",
        "9.00x optimized 4.00x peer over stock, on 1 case",
        "7.00x optimized over stock, on 1 case (kernel)",
    ]


@needs_browser
def test_scaling_follows_sizes_that_grow_together(inspect, save):
    convolutions = [
        result(5, "conv", params={"shape": f"2x{n}", "others": f"64x{width}+2x{n}"})
        for n in (10, 20)
        for width in (3, 4)
    ]
    square = [stock("square", params={"batch_size": n, "dim": n}) for n in ("16", "32")]
    workloads = [
        stock("free", params={"batch": batch, "length": length, "workload": f"id-{batch}"})
        for batch, length in (("1", "50"), ("2", "10"), ("4", "30"))
    ]
    script = """return Object.fromEntries([...byId("scaling-series").options].map(({ value }) => {
      choose("scaling-series", value);
      const [{ data, showLine }] = charts().scaling;
      return [value, [data.map((point) => point.x), showLine]];
    }));"""
    series = inspect([save(run_file(*convolutions, *square, *workloads))], script)
    assert series["conv others=64x3+2x*, by shape"] == [[20, 40], True]
    assert series["conv others=64x4+2x*, by shape"] == [[20, 40], True]
    assert series["square dim=*, by batch_size"] == [[16, 32], True]
    assert series["free, by batch \u00d7 length"] == [[20, 50, 120], False]


@needs_browser
def test_a_set_has_its_verdicts_curve_and_suspects(inspect, save):
    markup = "<img src=x onerror=errors.push(1)></script>"
    wrapper = solution("5_e", markup, 40, launches=[{"name": markup, "count": 2, "us": 1.5}, 7])
    wrapper["metrics"]["launch.own_share_pct"] = 3
    broken = solution("5_e", "broken", status="failed", cause="compile", log=markup, launches=3)
    script = """const lists = ["verdicts", "suspicious", "slowest"]
      .map((id) => texts(`#${id} summary`).map((text) => text.split(/\\s+/).join(" ")));
    for (const depth of [1, 2])
      for (const at of document.querySelectorAll("details:not([open]) > summary")) at.click();
    return [
      ...lists, charts()["fast-p"].map(({ data }) => data.slice(1, -1).map(({ x, y }) => [x, y])),
      texts("#verdicts pre"), texts("#suspicious td"), texts("#results pre"),
      document.images.length,
    ];"""
    path = save(run_file(*SMALL_SET, stock("5_e"), wrapper, broken))
    verdicts, suspicious, slowest, curves, logs, kernels, table_logs, images = inspect(
        [path], script
    )
    assert verdicts == ["4 ok", "2 failed: compile", "1 skipped: reference", "1 wrong: values"]
    assert suspicious == [
        f"40x 5_e {markup} \u00b7 3% of its GPU time is in its own kernels "
        "\u00b7 40.0x as fast as stock",
        "1x 2_b even \u00b7 passes our tolerance, but not the set's",
        "wrong: values 1_a sloppy \u00b7 passes the set's tolerance, but not ours",
    ]
    assert [entry.split()[0] for entry in slowest] == ["0.6x", "1x", "3x", "40x"]
    mean, best = curves
    assert [share for _, share in mean] == pytest.approx([110 / 3, 50 / 3, 10, 0])
    assert best == [[0.6, 60], [1, 40], [3, 20], [40, 0]]
    assert logs == table_logs == ["error: expected ';'", markup]
    assert kernels == ["2", "1.5", "library", markup]
    assert images == 0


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
