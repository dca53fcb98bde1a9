// SPDX-License-Identifier: Apache-2.0
// The bars of speedups. They are HTML, so that a row grows to hold its case's whole name.
"use strict";

const MAX_BAR_ROWS = 200;
const MAX_BAR_COLORS = 8;
const MAX_BAR_TICKS = 5;

function speedupBar(result, over, place, color) {
  const speedup = speedupOf(result, over);
  const [left, right] = [place(1), place(speedup.value)].sort((a, b) => a - b);
  const bar = parentOf("div", [element("span", times(speedup))], "bar");
  const interval = speedup.low && speedup.high ? ` (${figure(speedup.low)} to ${figure(speedup.high)})` : "";
  bar.title = `${result.variant}: ${times(speedup)}${interval}`;
  const background = color + (speedup.isSure ? "" : "55");
  return styled(bar, { marginLeft: `${left}%`, width: `${right - left}%`, background });
}

function drawSpeedups(over, results) {
  const all = results.filter((result) => speedupOf(result, over));
  const entrants = all.filter((result) => result.variant !== "baseline" && result.variant !== "stock");
  const compared = entrants.length > 0 ? entrants : all;
  byId(over).hidden = compared.length === 0;
  if (compared.length === 0) return fill(over, [], "");
  if (over === "first") {
    const names = distinct(compared, (result) => result.versus);
    byId(over).firstElementChild.textContent = `Speedup over ${names.length === 1 ? names[0] : "the first variant"}`;
  }
  // With more variants than colours that can be told apart, each bar has a row that names it.
  const variants = distinct(compared, (result) => result.variant);
  const hasLegend = variants.length <= MAX_BAR_COLORS;
  const rows = [...groupBy(compared, hasLegend ? caseOf : (result) => `${caseOf(result)}, ${result.variant}`)];
  const shown = rows.slice(0, MAX_BAR_ROWS);

  const { min, max, ticks } = logRange([1, ...shown.flatMap(([, own]) => own.map((result) => speedupOf(result, over).value))]);
  const place = (value) => (100 * Math.log(value / min)) / Math.log(max / min);
  const stride = Math.ceil(ticks.length / MAX_BAR_TICKS);
  const tickLabels = ticks
    .filter((_, index) => (index - ticks.indexOf(1)) % stride === 0)
    .map((value) => styled(element("span", `${figure(value)}x`), { left: `${place(value)}%` }));
  const row = (name, marks, className) => parentOf("div", [element("div", name, "name"), parentOf("div", marks, "track")], className);
  const bar = (result) => speedupBar(result, over, place, colorOf(hasLegend ? result.variant : "optimized"));
  const bars = parentOf(
    "div",
    [row("", tickLabels, "ticks"), ...shown.map(([name, own]) => row(name, own.map(bar)))],
    "bars scrolls",
  );
  bars.style.setProperty("--unity", `${place(1)}%`);
  const legend = parentOf("div", hasLegend ? variants.map((name) => legendEntry("span", name, colorOf(name))) : [], "legend");
  const rest = rows.length > shown.length ? ` These are ${shown.length} of ${rows.length} rows; filter to see the others.` : "";
  fill(over, [legend, bars], `Right of 1x is faster. A pale bar is within noise of no difference.${rest}`);
}
