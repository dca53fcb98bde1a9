// SPDX-License-Identifier: Apache-2.0
// The page's data, and what is worked out from it. Names are users' text: they are keys of Maps
// only, and reach the page as textContent or on a canvas.
"use strict";

const { title, runs } = JSON.parse(document.getElementById("data").textContent);

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return groups;
}

const distinct = (items, keyOf) => [...groupBy(items, keyOf).keys()];
const everyResult = runs.flatMap((run) => run.results);
const hasSeveralDevices = distinct(everyResult, (result) => result.device).length > 1;

// Times from two devices are never one series.
const onDevice = (name, result) => (hasSeveralDevices && result.device ? `${name} on ${result.device}` : name);
const caseOf = (result) => onDevice(result.name, result);
const timerOf = (result) => (["", "cold", "none"].includes(result.timer) ? "" : `(${result.timer})`);
const timeOf = (result) => result.metrics["time.median_us"] ?? result.metrics["time.mean_us"];
const isTimed = (result) => timeOf(result) > 0;
const isFailure = (result) => result.status !== "ok" && result.status !== "skipped";

const SPEEDUP_KEYS = {
  stock: "optimization.speedup_vs_stock",
  baseline: "optimization.speedup",
  first: "optimization.speedup_vs_first",
};

/** Undefined if there is none. It is sure if its interval leaves out 1. */
function speedupOf(result, over) {
  const [value, low, high] = ["", "_low", "_high"].map((end) => result.metrics[SPEEDUP_KEYS[over] + end]);
  return value > 0 ? { value, low, high, isSure: low > 1 || high < 1 } : undefined;
}

const geometricMean = (values) => Math.exp(values.reduce((sum, value) => sum + Math.log(value), 0) / values.length);

const figure = (value) => String(Number(value.toPrecision(4)));
const times = (speedup) => `${speedup.isSure ? "" : "~"}${speedup.value.toFixed(2)}x`;
const percent = (share) => `${(Math.round(1000 * share) / 10).toFixed(1)}%`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
