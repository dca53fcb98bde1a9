// SPDX-License-Identifier: Apache-2.0
// The heading and the filters, and what is drawn again when they change.
"use strict";

const MAX_OPTIONS = 2000;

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
    menu(id, ["", ...values], drawResults).parentElement.hidden = values.length < 2;
  }
  const words = byId("search").value.toLowerCase().split(/\s+/);
  return run.results.filter(
    (result) =>
      Object.entries(FILTERS).every(([id, valueOf]) => !byId(id).value || byId(id).value === valueOf(result)) &&
      words.every((word) => `${caseOf(result)} ${result.variant}`.toLowerCase().includes(word)),
  );
}

function drawHeading(run) {
  const { torch, commit, date } = run.environment;
  const devices = distinct(run.results, (result) => result.device);
  const facts = [...devices, torch && `torch ${torch}`, commit && `commit ${commit}`, date, run.unfinished && "unfinished"];
  byId("setting").textContent = [run.name, ...facts].filter(Boolean).join(" \u00b7 ");
}

/** Everything that the filters apply to. */
function drawResults() {
  const run = runs[byId("run").selectedIndex];
  const results = filtered(run);
  drawTiles(results);
  for (const over of Object.keys(SPEEDUP_KEYS)) drawSpeedups(over, results);
  drawRoofline(results);
  const sampled = groupBy(results.filter((result) => result.rounds.length > 0), caseOf);
  menu("samples-case", [...sampled.keys()], (name) => drawSamples(name, sampled.get(name))).onchange();
  const series = scalingSeries(results);
  menu("scaling-series", [...series.keys()], (name) => drawScaling(name, series.get(name))).onchange();
  const earlier = new Set(runs.flatMap((other) => (other === run ? [] : other.results.map(caseOf))));
  menu("trend-case", distinct(results, caseOf).filter((name) => earlier.has(name)), drawTrend).onchange();
  drawTable(results);
  // A set's page is long already, and few of its problems declare their work or have sizes.
  for (const section of [byId("roofline"), byId("scaling")]) section.hidden = run.sets.length > 0 && !section.querySelector("canvas");
}

function drawPage() {
  const run = runs[byId("run").selectedIndex];
  drawHeading(run);
  const sets = new Map(run.sets.map((set) => [`${set.device || "unknown device"}, timer ${set.timer}`, set]));
  menu("set-choice", [...sets.keys()], (name) => drawSet(run, sets.get(name))).onchange();
  byId("set-choice").parentElement.hidden = sets.size < 2;
  drawResults();
}

document.title = byId("title").textContent = title;
byId("run").append(...runs.map((run) => new Option(run.name)));
Object.assign(byId("run"), { selectedIndex: runs.length - 1, onchange: drawPage }).parentElement.hidden = runs.length < 2;
byId("search").oninput = drawResults;
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawPage);
drawPage();
