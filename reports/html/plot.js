// SPDX-License-Identifier: Apache-2.0
// Colours, axes, legends and the call of Chart.js. A long name is wrapped and never cut, since two
// names may differ anywhere.
"use strict";

const PLOT_HEIGHT = 320;
const TICK_COLUMNS = 22;
const TIP_COLUMNS = 60;
const MAX_LEGEND = 40;
const STANDARD_VARIANTS = ["baseline", "optimized", "stock"];
const otherVariants = new Map(
  distinct(everyResult, (result) => result.variant)
    .filter((name) => !STANDARD_VARIANTS.includes(name))
    .map((name, index) => [name, index]),
);

const cssValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** As #rrggbb, and the same in every chart. Past the theme's colours, hues step by the golden angle. */
function colorOf(variant) {
  if (STANDARD_VARIANTS.includes(variant)) return cssValue(variant);
  const index = otherVariants.get(variant);
  return cssValue("others").split(" ")[index] ?? Chart.helpers.color(`hsl(${Math.round(index * 137.5) % 360}, 55%, 55%)`).hexString();
}

/** Lines of at most `columns` characters, broken after a separator where there is one. */
const wrapped = (text, columns) => text.match(new RegExp(`.{1,${columns}}$|.{1,${columns - 1}}[ _/+,-]|.{1,${columns}}`, "gsu")) ?? [""];

/** A dataset for each variant. Each point has a `tip`. */
function byVariant(items, resultOf, pointsOf, style = {}) {
  return [...groupBy(items, (item) => resultOf(item).variant)].map(([variant, own]) => ({
    label: variant,
    data: own.flatMap(pointsOf),
    backgroundColor: colorOf(variant),
    borderColor: colorOf(variant),
    ...style,
  }));
}

const axis = (text, options = {}) => ({ title: { display: Boolean(text), text: wrapped(text, TIP_COLUMNS) }, ...options });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

/** A range around the values, with ticks at 1, 2 and 5 times a power of ten, fewer where it is wide and more where narrow. */
function logRange(values) {
  const min = values.reduce((a, b) => Math.min(a, b)) / 1.25;
  const max = values.reduce((a, b) => Math.max(a, b)) * 1.25;
  const ticks = [];
  const steps = max / min > 300 ? [1] : max / min > 8 ? [1, 2, 5] : max / min > 2.5 ? [1, 1.5, 2, 3, 5, 7] : [1, 1.2, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 9];
  for (let power = Math.max(-300, Math.floor(Math.log10(min))); 10 ** power <= max && power <= 300; power++) {
    ticks.push(...steps.map((step) => step * 10 ** power).filter((value) => value >= min && value <= max));
  }
  return { min, max, ticks };
}

function logAxis(text, values, label = (value) => compact.format(value)) {
  const { min, max, ticks } = logRange(values);
  const afterBuildTicks = (scale) => (scale.ticks = ticks.map((value) => ({ value })));
  return axis(text, { type: "logarithmic", min, max, afterBuildTicks, ticks: { callback: label } });
}

const legendEntry = (tag, name, background) => parentOf(tag, [styled(element("i"), { background }), name]);

/** A click on an entry hides its dataset. */
function legendOf(datasets, canvas) {
  const entries = datasets.flatMap((dataset, index) => {
    if (!dataset.label) return [];
    const button = legendEntry("button", dataset.label, dataset.borderColor);
    button.onclick = () => {
      const chart = Chart.getChart(canvas);
      chart.setDatasetVisibility(index, !chart.isDatasetVisible(index));
      button.setAttribute("aria-pressed", chart.isDatasetVisible(index));
      chart.update();
    };
    return [button];
  });
  return parentOf("div", entries.length > MAX_LEGEND ? [element("span", "Point at a dot for its variant.")] : entries, "legend");
}

/** Without a `config`, the section holds the note alone. */
function draw(id, note, config, height = PLOT_HEIGHT) {
  if (!config) return fill(id, [], note);
  const canvas = element("canvas");
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", `${note} The table below has the figures.`);
  const plot = styled(parentOf("div", [canvas], "plot"), { height: `${height}px` });
  byId(id).hidden = false;
  fill(id, [legendOf(config.data.datasets, canvas), parentOf("div", [plot], "scrolls")], note);
  Chart.defaults.color = cssValue("faint");
  Chart.defaults.borderColor = cssValue("rule");
  const plugins = {
    legend: { display: false },
    tooltip: { callbacks: { title: () => "", label: (item) => wrapped(item.raw.tip, TIP_COLUMNS) } },
  };
  new Chart(canvas, { ...config, options: { animation: false, maintainAspectRatio: false, plugins, ...config.options } });
}
