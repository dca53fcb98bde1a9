// SPDX-License-Identifier: Apache-2.0
// The tiles above the charts. The means in one tile are over the same cases, timer and device.
"use strict";

const MAX_MEAN_TILES = 6;
const MAX_TILE_VARIANTS = 8;

/** A tile for each set of cases that some variant covers, with every variant that covers them all. */
function meanTiles(setting, results) {
  const variants = [...groupBy(results, (result) => result.variant)].map(([name, own]) => ({
    name,
    speedups: new Map(own.map((result) => [caseOf(result), speedupOf(result, "stock").value])),
  }));
  const caseSets = distinct(variants, ({ speedups }) => JSON.stringify([...speedups.keys()].sort())).map((key) => JSON.parse(key));
  const largest = caseSets.sort((a, b) => b.length - a.length).slice(0, MAX_MEAN_TILES);
  return largest.map((cases) => {
    const means = variants
      .filter(({ speedups }) => cases.every((name) => speedups.has(name)))
      .map(({ name, speedups }) => ({ name, mean: geometricMean(cases.map((each) => speedups.get(each))) }))
      .sort((a, b) => b.mean - a.mean);
    const shown = means.slice(0, MAX_TILE_VARIANTS).map(({ name, mean }) => parentOf("div", [element("b", `${mean.toFixed(2)}x`), name]));
    const over = cases.length === 1 ? "on 1 case" : `geometric mean of ${means.length > 1 ? "the same " : ""}${cases.length} cases`;
    const rest = means.length > shown.length ? `; ${means.length - shown.length} slower not shown` : "";
    return parentOf("div", [parentOf("div", shown, "means"), element("p", `over stock, ${over}${setting}${rest}`, "aside")], "tile");
  });
}

function drawTiles(results) {
  const failures = results.filter(isFailure).length;
  // A problem's solutions have their means in the set's view, where a wrong case forfeits them.
  const compared = results.filter((result) => speedupOf(result, "stock") && result.variant !== "baseline" && !result.isOfProblem);
  const settings = groupBy(compared, (result) => onDevice(timerOf(result) && ` ${timerOf(result)}`, result));
  const cases = distinct(results, caseOf).length;
  byId("tiles").replaceChildren(
    tile(cases, cases === 1 ? "case" : "cases"),
    tile(failures, "results wrong, invalid or failed", failures > 0 ? "bad" : ""),
    ...[...settings].flatMap(([setting, own]) => meanTiles(setting, own)),
  );
}
