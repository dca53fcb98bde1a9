// SPDX-License-Identifier: Apache-2.0
// Each function draws one section with Chart.js, or says why there is nothing to draw.
"use strict";

const MAX_BAR_CASES = 200;
const PLOT_HEIGHT = 320;
const STANDARD_VARIANTS = ["baseline", "optimized", "stock"];
const otherVariants = distinct(everyResult, (result) => result.variant).filter((name) => !STANDARD_VARIANTS.includes(name));

const cssValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** As #rrggbb, and the same in every chart. */
function colorOf(variant) {
  if (STANDARD_VARIANTS.includes(variant)) return cssValue(variant);
  const colors = cssValue("others").split(" ");
  return colors[otherVariants.indexOf(variant) % colors.length];
}

const shortened = (text) => (text.length > 44 ? `${text.slice(0, 43)}\u2026` : text);

/** A dataset for each variant. Each point has a `tip`. */
function byVariant(items, resultOf, pointsOf, style = {}) {
  return [...groupBy(items, (item) => resultOf(item).variant)].map(([variant, own]) => ({
    label: shortened(variant),
    data: own.flatMap(pointsOf),
    backgroundColor: colorOf(variant),
    borderColor: colorOf(variant),
    ...style,
  }));
}

const axis = (text, options = {}) => ({ title: { display: Boolean(text), text }, ...options });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** Ticks are at 1, 2 and 5 times a power of ten, or fewer where the range is wide. */
function logAxis(text, values, label = (value) => compact.format(value)) {
  const min = values.reduce((a, b) => Math.min(a, b)) / 1.25;
  const max = values.reduce((a, b) => Math.max(a, b)) * 1.25;
  const ticks = [];
  const steps = max / min > 300 ? [1] : max / min > 8 ? [1, 2, 5] : [1, 1.5, 2, 3, 5, 7];
  for (let power = Math.floor(Math.log10(min)); 10 ** power <= max; power++) {
    ticks.push(...steps.map((step) => step * 10 ** power).filter((value) => value >= min && value <= max));
  }
  const afterBuildTicks = (scale) => (scale.ticks = ticks.map((value) => ({ value })));
  return axis(text, { type: "logarithmic", min, max, afterBuildTicks, ticks: { callback: label } });
}

function draw(id, note, config, height = PLOT_HEIGHT) {
  const section = document.getElementById(id);
  for (const canvas of section.querySelectorAll("canvas")) Chart.getChart(canvas)?.destroy();
  section.replaceChildren(section.firstElementChild);
  if (config) {
    const canvas = element("canvas");
    canvas.setAttribute("role", "img");
    canvas.setAttribute("aria-label", `${note} The table below has the figures.`);
    const plot = section.appendChild(element("div", "", "scrolls")).appendChild(element("div", "", "plot"));
    plot.style.height = `${height}px`;
    Chart.defaults.color = cssValue("faint");
    Chart.defaults.borderColor = cssValue("rule");
    const plugins = {
      legend: { labels: { boxWidth: 12, filter: (item) => Boolean(item.text) } },
      tooltip: { callbacks: { title: () => "", label: (item) => item.raw.tip } },
    };
    const options = { animation: false, maintainAspectRatio: false, plugins, ...config.options };
    new Chart(plot.appendChild(canvas), { ...config, options });
  }
  section.append(element("p", note, "aside"));
}

function drawSpeedups(over, results) {
  const all = results.filter((result) => speedupOf(result, over));
  const entrants = all.filter((result) => result.variant !== "baseline" && result.variant !== "stock");
  const compared = entrants.length > 0 ? entrants : all;
  document.getElementById(over).hidden = compared.length === 0;
  if (compared.length === 0) return draw(over, "");
  if (over === "first") {
    const names = distinct(compared, (result) => result.versus);
    document.querySelector("#first h2").textContent = `Speedup over ${names.length === 1 ? shortened(names[0]) : "the first variant"}`;
  }
  const cases = [...groupBy(compared, caseOf)];
  const shown = cases.slice(0, MAX_BAR_CASES);
  const bars = shown.flatMap(([, own], row) => own.map((result) => ({ result, row, speedup: speedupOf(result, over) })));
  const point = ({ result, row, speedup }) => ({
    x: speedup.value,
    y: `#${row}`,
    isSure: speedup.isSure,
    tip: `${caseOf(result)}, ${result.variant}: ${times(speedup)}` + (speedup.low ? ` (${figure(speedup.low)} to ${figure(speedup.high)})` : ""),
  });
  const datasets = byVariant(bars, (bar) => bar.result, point, { base: 1, minBarLength: 2, maxBarThickness: 16 });
  for (const dataset of datasets) {
    const color = dataset.backgroundColor;
    dataset.backgroundColor = (context) => (context.type === "data" && !context.raw?.isSure ? `${color}55` : color);
  }
  const x = logAxis("", [1, ...bars.map((bar) => bar.speedup.value)], (value) => `${figure(value)}x`);
  x.position = "top";
  x.grid = { color: (context) => cssValue(context.tick?.value === 1 ? "ink" : "rule") };
  const y = { grid: { display: false }, ticks: { autoSkip: false, callback: (row) => shortened(shown[row][0]) } };
  const rest = cases.length > shown.length ? ` These are ${shown.length} of ${cases.length} cases; filter to see the others.` : "";
  draw(
    over,
    `Right of 1x is faster. A pale bar is within noise of no difference.${rest}`,
    { type: "bar", data: { labels: shown.map((_, row) => `#${row}`), datasets }, options: { indexAxis: "y", scales: { x, y } } },
    Math.max(160, 70 + shown.length * (10 + 9 * datasets.length)),
  );
}

function drawRoofline(results) {
  const read = (result, name) => result.metrics[`roofline.${name}`];
  const placed = results.filter((result) => read(result, "arithmetic_intensity") > 0 && read(result, "achieved_tflops") > 0);
  if (placed.length === 0) return draw("roofline", "No result declares both its bytes and its FLOPs.");
  const point = (result) => ({
    x: read(result, "arithmetic_intensity"),
    y: read(result, "achieved_tflops"),
    tip: `${caseOf(result)}, ${result.variant}: ${figure(read(result, "achieved_tflops"))} TFLOP/s`,
  });
  const roofed = placed.filter((result) => read(result, "peak_gbps") > 0 && read(result, "peak_tflops") > 0);
  // Each worker measures the ceilings anew, so those of a device that nearly agree are one roof.
  const roofs = [];
  for (const result of roofed) {
    const roof = { device: result.device, gbps: read(result, "peak_gbps"), tflops: read(result, "peak_tflops") };
    const isAlike = (other) => other.device === roof.device && Math.abs(Math.log(other.tflops / roof.tflops)) < 0.2;
    if (!roofs.some(isAlike)) roofs.push(roof);
  }
  const ridgeOf = (roof) => (1e3 * roof.tflops) / roof.gbps;
  const points = placed.map(point);
  const x = logAxis("FLOP / byte", [...points.map((p) => p.x / 2), ...points.map((p) => p.x), ...roofs.map((roof) => 2 * ridgeOf(roof))]);
  const y = logAxis("TFLOP/s", [...points.map((p) => p.y), ...roofs.map((roof) => roof.tflops)]);
  const lines = roofs.map((roof) => ({
    data: [x.min, ridgeOf(roof), x.max].map((intensity) => ({
      x: intensity,
      y: Math.min(roof.tflops, (intensity * roof.gbps) / 1e3),
      tip: `${roof.device}: ${figure(roof.gbps)} GB/s, ${figure(roof.tflops)} TFLOP/s`,
    })),
    showLine: true, borderColor: cssValue("ink"), borderWidth: 1.5, pointRadius: 0, pointHitRadius: 10,
  }));
  const datasets = [...byVariant(placed, (result) => result, point, { pointRadius: 4 }), ...lines];
  draw("roofline", "Each line is a measured copy and GEMM. The gap beneath it is what could be gained.", {
    type: "scatter", data: { datasets }, options: { scales: { x, y } },
  });
}

function drawSamples(results = []) {
  if (results.length === 0) return draw("samples", "No result has samples.");
  const variants = distinct(results, (result) => result.variant);
  const dots = (result) =>
    result.rounds.flatMap((samples, round) =>
      samples.map((us) => ({
        x: us,
        y: variants.indexOf(result.variant) + 0.6 * ((round + 0.5) / result.rounds.length - 0.5),
        tip: `${result.variant}, round ${round + 1}: ${figure(us)} us`,
      })),
    );
  const datasets = byVariant(results, (result) => result, dots, { pointRadius: 3.5, borderWidth: 0, label: "" });
  for (const dataset of datasets) dataset.backgroundColor += "70";
  const x = logAxis("us", datasets.flatMap((dataset) => dataset.data.map((dot) => dot.x)));
  const y = {
    min: -0.5, max: variants.length - 0.5, reverse: true,
    afterBuildTicks: (scale) => (scale.ticks = variants.map((_, value) => ({ value }))),
    ticks: { callback: (row) => shortened(variants[row]) },
  };
  draw("samples", "A dot is a sample, and a row of dots is a round. A long round is thinned by rank.", {
    type: "scatter", data: { datasets }, options: { scales: { x, y } },
  });
}

function drawScaling(points) {
  if (!points) return draw("scaling", "No benchmark has several sizes. Try --shape 4096x256..8192.");
  const rateOf = (result) => result.metrics["roofline.achieved_gbps"];
  const hasRates = points.every(({ result }) => rateOf(result) > 0);
  const point = ({ result, label, x }) => ({
    x,
    y: hasRates ? rateOf(result) : timeOf(result),
    tip: `${label}, ${result.variant}: ${figure(timeOf(result))} us`,
  });
  const sorted = [...points].sort((a, b) => a.x - b.x);
  const datasets = byVariant(sorted, ({ result }) => result, point, { showLine: true, borderWidth: 2 });
  const x = logAxis(points[0].axis === "shape" ? "elements" : points[0].axis, points.map((p) => p.x));
  const y = hasRates ? axis("GB/s", { beginAtZero: true }) : logAxis("us", points.map(({ result }) => timeOf(result)));
  draw("scaling", hasRates ? "Higher is faster." : "Lower is faster.", { type: "scatter", data: { datasets }, options: { scales: { x, y } } });
}

function drawTrend(name) {
  document.getElementById("trend").hidden = runs.length < 2;
  document.getElementById("scaling").classList.toggle("wide", runs.length < 2);
  if (name === undefined) return draw("trend", "No case of this run is in another.");
  const found = runs.flatMap((run, index) => run.results.filter((result) => caseOf(result) === name).map((result) => ({ result, index })));
  const point = ({ result, index }) => {
    const [low, high] = [result.metrics["time.ci_low_us"], result.metrics["time.ci_high_us"]];
    const time = isTimed(result) ? `${figure(timeOf(result))} us` : result.status;
    return { x: `#${index}`, y: timeOf(result) ?? null, tip: `${result.variant}: ${time}` + (low ? ` (${figure(low)} to ${figure(high)})` : "") };
  };
  const x = { offset: true, ticks: { callback: (index) => shortened(runs[index].name) } };
  draw("trend", "Lower is faster. flbench compare-runs says whether a change is more than noise.", {
    type: "line",
    data: { labels: runs.map((_, index) => `#${index}`), datasets: byVariant(found, ({ result }) => result, point, { borderWidth: 2 }) },
    options: { scales: { x, y: axis("median us", { beginAtZero: true }) } },
  });
}
