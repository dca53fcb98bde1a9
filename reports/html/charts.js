// SPDX-License-Identifier: Apache-2.0
// Each function draws one section with Chart.js, or says why there is nothing to draw.
"use strict";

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

function drawSamples(name, results = []) {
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
  const labels = variants.map((variant) => wrapped(variant, TICK_COLUMNS));
  const rowHeight = 16 + 15 * Math.max(...labels.map((lines) => lines.length));
  const x = logAxis("us", datasets.flatMap((dataset) => dataset.data.map((dot) => dot.x)));
  const y = {
    min: -0.5, max: variants.length - 0.5, reverse: true,
    afterBuildTicks: (scale) => (scale.ticks = variants.map((_, value) => ({ value }))),
    ticks: { autoSkip: false, callback: (row) => labels[row] },
  };
  draw(
    "samples",
    `${name}. A dot is a sample, and a row of dots is a round. A long round is thinned by rank.`,
    { type: "scatter", data: { datasets }, options: { scales: { x, y } } },
    Math.max(PLOT_HEIGHT, 60 + variants.length * rowHeight),
  );
}

function drawTrend(name) {
  byId("trend").hidden = runs.length < 2;
  if (name === undefined) return draw("trend", "No case of this run is in another.");
  const found = runs.flatMap((run, index) => run.results.filter((result) => caseOf(result) === name).map((result) => ({ result, index })));
  const point = ({ result, index }) => {
    const [low, high] = [result.metrics["time.ci_low_us"], result.metrics["time.ci_high_us"]];
    const time = isTimed(result) ? `${figure(timeOf(result))} us` : result.status;
    return { x: `#${index}`, y: timeOf(result) ?? null, tip: `${result.variant}: ${time}` + (low ? ` (${figure(low)} to ${figure(high)})` : "") };
  };
  const x = { offset: true, ticks: { callback: (index) => wrapped(runs[index].name, TICK_COLUMNS) } };
  draw("trend", `${name}. Lower is faster. flbench compare-runs says whether a change is more than noise.`, {
    type: "line",
    data: { labels: runs.map((_, index) => `#${index}`), datasets: byVariant(found, ({ result }) => result, point, { borderWidth: 2 }) },
    options: { scales: { x, y: axis("median us", { beginAtZero: true }) } },
  });
}
