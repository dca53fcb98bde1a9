// SPDX-License-Identifier: Apache-2.0
// The table of results. A click on a heading sorts by it, and empty cells stay last.
"use strict";

const FIRST_ROWS = 300;
const metricColumn = (name, key, show) => ({ name, isNumber: true, value: (result) => result.metrics[key], show });
const speedupColumn = (over) => ({
  name: `vs ${over}`,
  isNumber: true,
  value: (result) => speedupOf(result, over)?.value,
  show: (_, result) => times(speedupOf(result, over)),
});

const COLUMNS = [
  { name: "case", value: caseOf },
  { name: "variant", value: (result) => result.variant },
  { name: "status", value: (result) => result.status },
  { name: "median us", isNumber: true, value: timeOf, show: figure },
  metricColumn("spread", "time.spread_pct", (value) => `${value.toFixed(1)}%`),
  metricColumn("GB/s", "roofline.achieved_gbps", figure),
  metricColumn("TFLOP/s", "roofline.achieved_tflops", figure),
  metricColumn("ceiling", "roofline.efficiency_pct", (value) => `${value.toFixed(0)}%`),
  metricColumn("error", "accuracy.rel_rms_error", (value) => value.toExponential(1)),
  ...["baseline", "stock", "first"].map(speedupColumn),
  metricColumn("own kernels", "launch.own_share_pct", (value) => `${value.toFixed(0)}%`),
  { name: "note", value: noteOf },
];

const view = { column: undefined, direction: 1, showsAll: false };
const collator = new Intl.Collator("en", { numeric: true });

function sortedResults(results) {
  const { column, direction } = view;
  if (!column) return results;
  const isEmpty = (value) => value === undefined || value === "";
  return [...results].sort((first, second) => {
    const [a, b] = [column.value(first), column.value(second)];
    if (isEmpty(a) || isEmpty(b)) return isEmpty(a) - isEmpty(b);
    return direction * (column.isNumber ? a - b : collator.compare(a, b));
  });
}

function heading(column, results) {
  const cell = element("th", "", column.isNumber ? "number" : "");
  if (view.column === column) cell.setAttribute("aria-sort", view.direction > 0 ? "ascending" : "descending");
  cell.appendChild(element("button", column.name)).onclick = () => {
    Object.assign(view, { column, direction: view.column === column ? -view.direction : 1 });
    drawTable(results);
    document.querySelector("th[aria-sort] button").focus();
  };
  return cell;
}

function cellOf(column, result) {
  if (column.name === "note" && hasEvidence(result)) {
    return parentOf("td", [disclosure([noteOf(result) || "details"], () => evidenceOf(result))]);
  }
  const value = column.value(result);
  const text = value === undefined ? "" : column.show ? column.show(value, result) : value;
  return element("td", text, column.isNumber ? "number" : column.name === "status" && isFailure(result) ? "bad" : column.name);
}

function drawTable(results) {
  const columns = COLUMNS.filter((column) => results.some((result) => column.value(result) !== undefined));
  const rowOf = (cells) => parentOf("tr", cells);
  const shown = sortedResults(results).slice(0, view.showsAll ? Infinity : FIRST_ROWS);
  const body = element("tbody");
  for (const result of shown) body.append(rowOf(columns.map((column) => cellOf(column, result))));
  document.querySelector("#results thead").replaceChildren(rowOf(columns.map((column) => heading(column, results))));
  document.querySelector("#results thead + tbody").replaceWith(body);
  Object.assign(byId("more"), {
    hidden: shown.length === results.length,
    textContent: `Show all ${results.length} rows`,
    onclick: () => {
      view.showsAll = true;
      drawTable(results);
    },
  });
}
