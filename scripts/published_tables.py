# SPDX-License-Identifier: Apache-2.0
"""Markdown tables of published runs. Each kind takes the runs, and the words of its marker."""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import drawn_layers

Result = dict[str, Any]
Variants = dict[str, Result]
TIME = "time.median_us"
OWN = ("baseline", "optimized", "stock")
PEERS = {
    "compile": "torch.compile",
    "liger": "Liger",
    "fla": "FLA",
    "flashinfer": "FlashInfer",
    "deepgemm": "DeepGEMM",
    "sdpa_flash": "SDPA flash",
    "sdpa_cudnn": "SDPA cuDNN",
    "sdpa_efficient": "SDPA efficient",
}


class Run:
    def __init__(self, path: Path) -> None:
        content = json.loads(path.read_text())
        self.path, self.environment = path, content["environment"]
        self.platform: str = self.environment["platform"]
        threads = f", {self.environment['threads']} threads" if self.platform == "cpu" else ""
        self.device: str = self.environment["device"] + threads
        by_case: dict[str, Variants] = {}
        for result in content["results"]:
            case = json.dumps([result["benchmark"], result["params"], result["timer"]])
            by_case.setdefault(case, {})[result["variant"]] = result
        by_timer: dict[str, dict[str, Variants]] = {}
        for variants in by_case.values():
            by_timer.setdefault(label_of(variants), {})[first(variants)["timer"]] = variants
        self.timer_study = {label: each for label, each in by_timer.items() if "kernel" in each}
        """The cases that were run to compare the timers, which no other table has."""
        drawn_labels = {
            name: [f"linear {shape} bf16 {name}" for shape in drawn_layers.shapes(name)]
            for name in drawn_layers.PASSES
        }
        self.drawn = {
            name: [by_timer[label]["cold"] for label in labels if label in by_timer]
            for name, labels in drawn_labels.items()
        }
        """The drawn layers of each pass, which have tables of their own too."""
        apart = set(self.timer_study).union(*drawn_labels.values())
        self.cases = [case for case in by_case.values() if label_of(case) not in apart]

    def of(self, benchmark: str, *words: str) -> list[Variants]:
        """The cases of a benchmark whose description has all these words."""
        return [
            case
            for case in self.cases
            if first(case)["benchmark"] == benchmark and set(words) <= set(described(case).split())
        ]


def first(case: Variants) -> Result:
    return next(iter(case.values()))


def described(case: Variants, without: Sequence[str] = ()) -> str:
    params = {k: v for k, v in first(case)["params"].items() if k not in without}
    plain = [params.pop(name) for name in ("shape", "dtype", "pass") if name in params]
    return " ".join([*plain, *(f"{name}={value}" for name, value in params.items())])


def label_of(case: Variants) -> str:
    return f"{first(case)['benchmark']} {described(case)}"


def figure(value: float | None) -> str:
    """Three digits, or all of those before the point."""
    if value is None:
        return ""
    if value == round(value) or abs(value) >= 100:
        return f"{value:,.0f}" if abs(value) >= 1e5 else f"{value:.0f}"
    return f"{value:#.3g}".rstrip(".") if abs(value) >= 1e-3 else f"{value:.1e}"


def metric(case: Variants | None, variant: str, key: str) -> float | None:
    value: float | None = (case or {}).get(variant, {}).get("metrics", {}).get(key)
    return value


def is_disturbed(result: Result) -> bool:
    return any(warning.startswith("disturbed:") for warning in result.get("warnings", ()))


def median(case: Variants, variant: str) -> str:
    """A disturbed time is an upper bound, and is marked as in the command's own table."""
    return "!" * is_disturbed(case.get(variant, {})) + figure(metric(case, variant, TIME))


def speedup(case: Variants | None, key: str, variant: str = "optimized") -> str:
    value, low, high = (metric(case, variant, key + end) for end in ("", "_low", "_high"))
    if value is None:
        return ""
    return f"{'≈' * (low is None or high is None or low <= 1 <= high)}{value:.2f}x"


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is text. Any other that is empty throughout is left out."""
    rows = list(rows)
    kept = [i for i in range(len(titles)) if i == 0 or any(row[i] for row in rows)]
    lines = ["| " + " | ".join(row[i] for i in kept) + " |" for row in (titles, *rows)]
    return "\n".join([lines[0], "|---" + "|---:" * (len(kept) - 1) + "|", *lines[1:]])


def named(runs: list[Run], name: str) -> Run:
    for run in runs:
        if run.path.stem == name:
            return run
    raise ValueError(f"there is no reports/published/{name}.json")


def chapter(runs: list[Run], name: str, *keys: str) -> str:
    """A table for each of its cases that ran, with these metrics."""
    tables = []
    for device, case in ((run.device, case) for run in runs for case in run.of(name)):
        variants = [variant for variant, result in case.items() if result["status"] != "skipped"]
        rows = [
            ["Median, us", *(median(case, v) or case[v]["status"] for v in variants)],
            ["Speedup", *(speedup(case, "optimization.speedup", v) for v in variants)],
            *([f"`{key}`", *(figure(metric(case, v, key)) for v in variants)] for key in keys),
        ]
        if variants:
            title = f"{device}: {described(case)}"
            tables.append(table([title, *variants], (row for row in rows if any(row[1:]))))
    if not tables:
        raise ValueError(f"no published run has {name}")
    return "\n\n".join(tables)


def chapter_index(runs: list[Run]) -> str:
    """Each chapter's gains in the metric that it is judged by, on every device."""
    names = sorted({first(c)["benchmark"] for run in runs for c in run.cases if is_chapter(c)})

    def gain(case: Variants) -> str:
        if any(is_disturbed(case.get(variant, {})) for variant in OWN):
            return "disturbed"
        if "judged_by" not in first(case):
            return speedup(case, "optimization.speedup")
        value = metric(case, "optimized", "optimization.gain")
        return "" if value is None else f"{value:.2f}x"

    def row(name: str) -> list[str]:
        keys = (first(case).get("judged_by") for run in runs for case in run.of(name))
        judged_by = next((f"`{key}`" for key in keys if key), "Time")
        cells = (", ".join(filter(None, map(gain, run.of(name)))) or "skipped" for run in runs)
        return [f"[{name}]({name}/README.md)", judged_by, *cells]

    return table(["Chapter", "Judged by", *(run.device for run in runs)], map(row, names))


def is_chapter(case: Variants) -> bool:
    return str(first(case)["benchmark"])[2:4].isdigit()


def is_training_forward(case: Variants) -> bool:
    """Only the cases that have peers have one, and it is nearly always the forward over again."""
    return bool(first(case)["params"].get("pass") == "training_forward")


def side_by_side(
    cases: Iterable[Variants], usual_dtype: str, cells: Callable[[Variants | None], list[str]]
) -> list[list[str]]:
    """A row for each case: its label, then the cells of its forward and of its backward."""
    by_label: dict[str, dict[str, Variants]] = {}
    for case in cases:
        params = first(case)["params"]
        hidden = ("pass", "dtype") if params["dtype"] == usual_dtype else ("pass",)
        label = f"{first(case)['benchmark']} {described(case, hidden)}"
        by_label.setdefault(label, {})[params["pass"]] = case
    return [
        [label, *cells(passes.get("forward")), *cells(passes.get("backward"))]
        for label, passes in by_label.items()
    ]


def operators(runs: list[Run], name: str, *dtypes: str) -> str:
    """Every case of an operator in these types that was run beside stock."""

    def cells(case: Variants | None) -> list[str]:
        status = case["optimized"]["status"] if case else ""
        time = median(case or {}, "optimized") or status
        return [time, speedup(case, "optimization.speedup_vs_stock")]

    cases = (
        case
        for case in named(runs, name).cases
        if "stock" in case and not is_chapter(case) and first(case)["params"].get("dtype") in dtypes
    )
    rows = sorted(side_by_side(cases, dtypes[0], cells), key=lambda row: row[0].split()[0])
    return table(["Case", "Forward us", "vs stock", "Backward us", "vs stock"], rows)


def picked(runs: list[Run], name: str, pick: str) -> list[Variants]:
    """The cases that fit a pick, such as softmax,4096x131072,forward."""
    cases = named(runs, name).of(*pick.split(","))
    if not cases:
        raise ValueError(f"{name} has no case {pick}")
    return cases


def by_pass(
    runs: list[Run], name: str, picks: Sequence[str], cells: Callable[[Variants | None], list[str]]
) -> list[list[str]]:
    return side_by_side((c for pick in picks for c in picked(runs, name, pick)), "bf16", cells)


def tflops(runs: list[Run], name: str, *picks: str) -> str:
    """The FLOP rate of every case that fits a pick."""
    key = "roofline.achieved_tflops"
    rows = by_pass(runs, name, picks, lambda case: [figure(metric(case, "optimized", key))])
    return table(["Case", "Forward TFLOP/s", "Backward TFLOP/s"], rows)


def bandwidth(runs: list[Run], name: str, *picks: str) -> str:
    """The speed of every case that fits a pick, against a copy of as many bytes."""

    def cells(case: Variants | None) -> list[str]:
        share = metric(case, "optimized", "roofline.of_same_size_copy_pct")
        return ["" if share is None else f"{share:.0f}%"]

    return table(
        ["Case, share of a copy", "Forward", "Backward"], by_pass(runs, name, picks, cells)
    )


def memory(runs: list[Run], name: str, *picks: str) -> str:
    """The peak memory of every case that fits a pick, beside stock's."""

    def cells(case: Variants | None) -> list[str]:
        peaks = (metric(case, variant, "memory.peak_bytes") for variant in OWN[1:])
        return ["" if peak is None else figure(peak / 2**20) for peak in peaks]

    titles = ["Case, peak MiB", "Forward", "stock", "Backward", "stock"]
    return table(titles, by_pass(runs, name, picks, cells))


def peer_row(case: Variants) -> list[str]:
    times = {name: time for name in case if (time := metric(case, name, TIME))}
    peer = min(times.keys() - OWN[:2], key=times.__getitem__)
    return [
        f"{first(case)['benchmark']} {described(case, ['dtype'])}",
        figure(times["optimized"]),
        speedup(case, "optimization.speedup_vs_stock"),
        f"{times[peer] / times['optimized']:.2f}x",
        PEERS.get(peer, peer),
    ]


PEER_TITLES = ("Case", "us", "vs stock", "vs the best peer", "That peer")


def headline(runs: list[Run], name: str, *picks: str) -> str:
    """A row for each pick: the first case that fits it."""
    return table(PEER_TITLES, (peer_row(picked(runs, name, pick)[0]) for pick in picks))


def peers(runs: list[Run], name: str) -> str:
    """The times of every case that has a peer."""
    variants = ["optimized", "stock", *PEERS]

    def cell(case: Variants, variant: str) -> str:
        status: str = case.get(variant, {}).get("status", "skipped")
        return median(case, variant) or status.replace("skipped", "")

    rows = (
        [peer_row(case)[0], *(cell(case, variant) for variant in variants), peer_row(case)[3]]
        for case in named(runs, name).cases
        if not is_chapter(case) and case.keys() & PEERS.keys() and not is_training_forward(case)
    )
    return table(["Case, us", *(PEERS.get(v, v) for v in variants), "vs the best peer"], rows)


def drawn(runs: list[Run], name: str) -> str:
    """The mean and the extremes of each pass's speedups on the drawn layers."""

    def row(name_of_pass: str, cases: list[Variants]) -> list[str]:
        key = "optimization.speedup_vs_stock"
        found = {
            first(case)["params"]["shape"]: ratio
            for case in cases
            if (ratio := metric(case, "optimized", key))
        }
        if len(found) < len(drawn_layers.shapes(name_of_pass)):
            raise ValueError(f"{name} lacks a speedup for some drawn layers' {name_of_pass}")
        extremes = (pick(found, key=found.__getitem__) for pick in (min, max))
        return [
            f"linear {name_of_pass}",
            str(len(found)),
            f"{statistics.geometric_mean(found.values()):.2f}x",
            *(f"{found[shape]:.2f}x at {shape}" for shape in extremes),
        ]

    titles = ["Drawn layers, vs cuBLAS", "Shapes", "Geometric mean", "Worst", "Best"]
    return table(titles, (row(*each) for each in named(runs, name).drawn.items()))


def drawn_cases(runs: list[Run], name: str) -> str:
    """Every drawn layer, by its number of tokens."""
    rows = (
        [
            described(case, ["dtype"]),
            median(case, "optimized"),
            speedup(case, "optimization.speedup_vs_stock"),
        ]
        for cases in named(runs, name).drawn.values()
        for case in sorted(cases, key=lambda case: int(described(case).split("x")[0]))
    )
    return table(["Case", "us", "vs stock"], rows)


def timers(runs: list[Run], name: str) -> str:
    """The median of each variant under each timer, and each timer's usual distance from cold."""
    names = ("cold", "kernel", "graph", "hot", "wall")
    medians = {
        f"{label}, {variant}": [metric(cases.get(timer), variant, TIME) for timer in names]
        for label, cases in named(runs, name).timer_study.items()
        for variant in cases["kernel"]
    }
    if not medians:
        raise ValueError(f"{name} has no case under the kernel timer")

    def from_cold(column: int) -> str:
        pairs = ((row[0], row[column]) for row in medians.values())
        gaps = [other - cold for cold, other in pairs if cold and other]
        return f"{statistics.median(gaps):+.1f}" if gaps and column else ""

    rows = [[label, *map(figure, row)] for label, row in medians.items()]
    rows.append(["Median difference from `cold`", *map(from_cold, range(len(names)))])
    return table(["Case, us", *(f"`{timer}`" for timer in names)], rows)


def summary(runs: list[Run]) -> str:
    """What each file holds."""

    def row(run: Run) -> list[str]:
        results = [result for case in run.cases for result in case.values()]
        rounds = {len(result["samples_us"]) for result in results if result["status"] == "ok"}
        key = "optimization.speedup_vs_stock"
        cases = [case for case in run.cases if not is_training_forward(case)]
        ratios = [ratio for case in cases if (ratio := metric(case, "optimized", key))]
        return [
            f"[{run.device}](../reports/published/{run.path.name})",
            run.environment["torch"],
            " to ".join(map(str, sorted({min(rounds), max(rounds)}))),
            str(len(ratios)),
            f"{statistics.median(ratios):.2f}x",
            str(sum(ratio < 0.95 for ratio in ratios)),
        ]

    titles = ("Device", "PyTorch", "Rounds", "Operator cases", "Median vs stock")
    return table([*titles, "Cases under 0.95x"], map(row, runs))


KINDS: dict[str, Callable[..., str]] = {
    kind.__name__: kind
    for kind in (
        chapter,
        chapter_index,
        operators,
        headline,
        peers,
        summary,
        tflops,
        bandwidth,
        memory,
        timers,
        drawn,
        drawn_cases,
    )
}
