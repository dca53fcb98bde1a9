// SPDX-License-Identifier: Apache-2.0
// The heading and the filters, and what is drawn again when they change.
"use strict";

const MAX_OPTIONS = 2000;
const byId = (id) => document.getElementById(id);

/** Fills a menu, keeping its choice if that is still there, and calls `show` with each choice. */
function menu(id, names, show = () => {}) {
  const select = byId(id);
  const kept = select.value;
  select.replaceChildren(...names.slice(0, MAX_OPTIONS).map((name) => new Option(name || "all", name)));
  if (names.slice(0, MAX_OPTIONS).includes(kept)) select.value = kept;
  select.hidden = names.length === 0;
  select.onchange = () => show(names.length > 0 ? select.value : undefined);
  return select;
}

const FILTERS = {
  benchmark: (result) => result.benchmark,
  dtype: (result) => result.params.dtype,
  pass: (result) => result.params.pass,
};

function filtered(run) {
  for (const [id, valueOf] of Object.entries(FILTERS)) {
    const values = distinct(run.results, valueOf).filter(Boolean);
    menu(id, ["", ...values], drawPage).parentElement.hidden = values.length < 2;
  }
  const words = byId("search").value.toLowerCase().split(/\s+/);
  return run.results.filter(
    (result) =>
      Object.entries(FILTERS).every(([id, valueOf]) => !byId(id).value || byId(id).value === valueOf(result)) &&
      words.every((word) => `${caseOf(result)} ${result.variant}`.toLowerCase().includes(word)),
  );
}

function drawHeading(run, results) {
  const { torch, commit, date } = run.environment;
  const devices = distinct(run.results, (result) => result.device);
  const facts = [...devices, torch && `torch ${torch}`, commit && `commit ${commit}`, date, run.unfinished && "unfinished"];
  byId("setting").textContent = [run.name, ...facts].filter(Boolean).join(" \u00b7 ");
  const tile = (value, label, className = "") => {
    const box = element("div", label, `tile ${className}`);
    box.prepend(element("b", value));
    return box;
  };
  const failures = results.filter(isFailure).length;
  const compared = results.filter((result) => speedupOf(result, "stock") && result.variant !== "baseline");
  byId("tiles").replaceChildren(
    tile(distinct(results, caseOf).length, "cases"),
    tile(failures, "wrong, invalid or failed", failures > 0 ? "bad" : ""),
    ...[...groupBy(compared, (result) => result.variant)].slice(0, 6).map(([variant, own]) => {
      const mean = geometricMean(own.map((result) => speedupOf(result, "stock").value));
      return tile(`${mean.toFixed(2)}x`, `${variant} over stock, geometric mean of ${own.length}`);
    }),
  );
}

function drawPage() {
  const run = runs[byId("run").selectedIndex];
  const results = filtered(run);
  drawHeading(run, results);
  for (const over of Object.keys(SPEEDUP_KEYS)) drawSpeedups(over, results);
  drawRoofline(results);
  const sampled = groupBy(results.filter((result) => result.rounds.length > 0), caseOf);
  menu("samples-case", [...sampled.keys()], (name) => drawSamples(sampled.get(name))).onchange();
  const series = scalingSeries(results);
  menu("scaling-series", [...series.keys()], (name) => drawScaling(series.get(name))).onchange();
  const earlier = new Set(runs.flatMap((other) => (other === run ? [] : other.results.map(caseOf))));
  menu("trend-case", distinct(results, caseOf).filter((name) => earlier.has(name)), drawTrend).onchange();
  drawTable(results);
}

document.title = byId("title").textContent = title;
byId("run").append(...runs.map((run) => new Option(run.name)));
Object.assign(byId("run"), { selectedIndex: runs.length - 1, onchange: drawPage }).parentElement.hidden = runs.length < 2;
byId("search").oninput = drawPage;
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawPage);
drawPage();
