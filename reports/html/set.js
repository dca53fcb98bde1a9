// SPDX-License-Identifier: Apache-2.0
// The view of a problem set. Its figures come from reports/sets/, as those in the terminal do.
"use strict";

const FIRST_SOLUTIONS = 50;
const VERDICT_COLORS = new Map([["ok", "optimized"], ["skipped", "stock"], ["unfinished", "stock"]]);

const verdictOf = ({ verdict, cause }) => (cause ? `${verdict}: ${cause}` : verdict);

function caseEvidence(result) {
  const speedup = speedupOf(result, "stock");
  const facts = [result.status, isTimed(result) && `${figure(timeOf(result))} us`, speedup && `${times(speedup)} over stock`];
  const heading = element("p", `${caseOf(result)}: ${facts.filter(Boolean).join(", ")}`, isFailure(result) ? "bad" : "");
  return parentOf("div", [heading, noteOf(result) && element("p", noteOf(result)), ...evidenceOf(result)], "evidence");
}

/** It opens to the solution's cases, with those that fail first. */
function solutionEntry(run, solution) {
  const results = solution.results.map((index) => run.results[index]).sort((a, b) => isFailure(b) - isFailure(a));
  const outcome = solution.speedup ? `${Number(solution.speedup.toPrecision(3))}x` : verdictOf(solution);
  const remark = [solution.name, ...solution.suspicions].join(" \u00b7 ");
  return disclosure([element("b", outcome), solution.problem, element("span", remark, "aside")], () => results.map(caseEvidence));
}

function solutionEntries(run, solutions) {
  const entries = (some) => some.map((solution) => solutionEntry(run, solution));
  const rest = solutions.slice(FIRST_SOLUTIONS);
  const more = rest.length > 0 ? [disclosure([`${rest.length} more`], () => entries(rest))] : [];
  return [...entries(solutions.slice(0, FIRST_SOLUTIONS)), ...more];
}

const listOf = (entries) => [parentOf("div", entries, "list scrolls")];

function drawSetTiles(set) {
  const atOne = set.problems > 1 && set.fastP.find((point) => point.p === 1);
  const tiles = [
    tile(set.problems, set.problems === 1 ? "problem" : "problems"),
    set.solutions.length > 0 && tile(`${set.correct} of ${set.solutions.length}`, "correct solutions"),
    set.solutions.length > 0 && atOne && tile(percent(atOne.mean), set.mostSolutions > 1 ? "fast_1, mean" : "fast_1"),
    set.mostSolutions > 1 && atOne && tile(percent(atOne.best), `fast_1, best of ${set.mostSolutions}`),
    set.judgedBySet > 0 && tile(set.onlySetPasses, "passed by the set's tolerance, not ours", set.onlySetPasses > 0 ? "bad" : ""),
    set.judgedBySet > 0 && tile(set.onlySetRejects, "passed by ours, not the set's"),
  ];
  byId("set-tiles").replaceChildren(...tiles.filter(Boolean));
}

function drawVerdicts(run, set) {
  const byVerdict = groupBy(set.solutions, verdictOf);
  const most = Math.max(...set.verdicts.map(({ count }) => count));
  const entries = set.verdicts.map((row) => {
    const bar = styled(element("i"), { width: `${(100 * row.count) / most}%`, background: cssValue(VERDICT_COLORS.get(row.verdict) ?? "bad") });
    const fastestFirst = () => [...byVerdict.get(verdictOf(row))].sort((a, b) => (b.speedup ?? 0) - (a.speedup ?? 0));
    return disclosure([parentOf("span", [bar], "share"), element("b", row.count), verdictOf(row)], () => solutionEntries(run, fastestFirst()));
  });
  fill("verdicts", listOf(entries), "A solution is ok only if it is ok on all of its problem's cases. Open a row for its solutions.");
}

function drawFastP(set) {
  const lines = set.mostSolutions > 1 ? [["mean", "mean", "optimized"], ["best", `best of ${set.mostSolutions}`, "baseline"]] : [["mean", "fast_p", "optimized"]];
  const rows = lines.map(([key, label]) => [label, ...set.fastP.map((point) => percent(point[key]))]);
  const table = parentOf("div", [smallTable([["p", ...set.fastP.map((point) => point.p)], ...rows], (column) => column > 0)], "scrolls");
  const note = "The share of all problems that are solved correctly, with a speedup over stock above p.";
  const [, start, ...steps] = set.curve;
  if (steps.length === 0) {
    fill("fast-p", [table], `${note} No solution has a speedup.`);
    return;
  }
  const x = logAxis("p", [0.5, 2, steps[0].p, steps.at(-1).p], (value) => `${figure(value)}x`);
  x.grid = { color: (context) => cssValue(context.tick?.value === 1 ? "ink" : "rule") };
  const points = [{ ...start, p: x.min }, ...steps, { ...steps.at(-1), p: x.max }];
  const datasets = lines.map(([key, label, color]) => ({
    label: lines.length > 1 ? label : "",
    data: points.map((point) => ({ x: point.p, y: 100 * point[key], tip: `${label}: ${percent(point[key])} above ${figure(point.p)}x` })),
    showLine: true, stepped: "before", borderColor: cssValue(color), borderWidth: 2, pointRadius: 0, pointHitRadius: 8,
  }));
  const y = axis("% of problems", { min: 0, max: 100 });
  draw("fast-p", note, { type: "scatter", data: { datasets }, options: { scales: { x, y } } }, 260);
  byId("fast-p").lastChild.before(table);
}

function drawSet(run, set) {
  byId("set").hidden = !set;
  if (!set) return;
  const hasSolutions = set.solutions.length > 0;
  drawSetTiles(set);
  byId("set-caveats").textContent = set.caveats.join(" ");
  byId("set-caveats").hidden = set.caveats.length === 0;
  byId("verdicts").parentElement.hidden = !hasSolutions;
  if (!hasSolutions) return;
  drawVerdicts(run, set);
  drawFastP(set);
  byId("fast-p").hidden = set.problems === 1;

  const suspicious = set.solutions.filter((solution) => solution.suspicions.length > 0);
  // A solution that is counted as correct can mislead, so those come first.
  suspicious.sort((a, b) => (b.verdict === "ok") - (a.verdict === "ok") || b.suspicions.length - a.suspicions.length || (b.speedup ?? 0) - (a.speedup ?? 0));
  const advice = suspicious.length > 0 ? `${counted(suspicious.length, "solution")} to read. Open one for its reasons, log and kernels.` : "No solution stands out.";
  fill("suspicious", listOf(solutionEntries(run, suspicious)), advice);
  const timed = set.solutions.filter((solution) => solution.speedup).sort((a, b) => a.speedup - b.speedup);
  fill("slowest", listOf(solutionEntries(run, timed)), "Correct solutions by their speedup over stock, as a geometric mean of their cases.");
  byId("slowest").hidden = timed.length === 0;
}
