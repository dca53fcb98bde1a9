// SPDX-License-Identifier: Apache-2.0
// Finds the cases that differ only in their sizes, and draws their speed against one size.
"use strict";

/** A number, a shape such as 8x64, or several shapes such as 64x4+8x64x1024. */
const isSize = (value) => /^[^a-z.-]*$/i.test(value.replace(/(?<=\d)x(?=\d)/g, " ")) && /\d/.test(value) && !/(?<!\d)0/.test(value);
const dimensionsOf = (value) => (value.match(/\d+/g) ?? []).map(Number);
const productOf = (values) => values.reduce((product, value) => product * value, 1);
const elementsOf = (value) => value.split("+").reduce((sum, shape) => sum + productOf(dimensionsOf(shape)), 0);
// `workload` only tells apart a problem's cases that have the same axes.
const paramsOf = (result) => Object.entries(result.params).filter(([name]) => !(result.isOfProblem && name === "workload"));
const sizesOf = (result) => paramsOf(result).filter(([, value]) => isSize(value));

/** A case's name with each value passed through `show`, which returns undefined to drop it. */
function seriesName(result, show) {
  const words = paramsOf(result).flatMap(([name, value]) => {
    const shown = show(name, value);
    return shown === undefined ? [] : [["dtype", "pass", "shape"].includes(name) ? shown : `${name}=${shown}`];
  });
  return onDevice([result.benchmark, ...words, timerOf(result)].filter(Boolean).join(" "), result);
}

/** Whether the dimension that `read` gives is set by the parameter `axis`, and grows with it. */
function growsWith(results, axis, read) {
  const steps = [...groupBy(results, (result) => result.params[axis])].sort(([a], [b]) => elementsOf(a) - elementsOf(b));
  const values = steps.map(([, own]) => distinct(own, read));
  return values.every((own, step) => own.length === 1 && (step === 0 || own[0] >= values[step - 1][0])) && values.at(-1)[0] > values[0][0];
}

/** The series along `axis` of a family. A dimension for which `isFree` holds may vary too, and shows as *. */
function seriesAlong(family, axis, isFree) {
  const show = (name, value) => {
    if (name === axis) return undefined;
    let place = 0;
    return isSize(value) ? value.replace(/\d+/g, (size) => (isFree(name, place++) ? "*" : size)) : value;
  };
  return [...groupBy(family, (result) => `${seriesName(result, show)}, by ${axis}`)].map(([name, results]) => ({
    name,
    results,
    axis: ["shape", "others"].includes(axis) ? `elements of ${axis}` : axis,
    sizeOf: (result) => elementsOf(result.params[axis]),
  }));
}

/** For sizes that vary freely, as a problem's workloads do: the product of the axes, or all inputs' elements. */
function seriesOfAll(family, varying) {
  const areTensors = varying.includes("others");
  const axis = areTensors ? "elements of all inputs" : varying.join(" \u00d7 ");
  const factors = (result) => varying.map((name) => elementsOf(result.params[name]));
  return {
    name: `${seriesName(family[0], (name, value) => (varying.includes(name) ? undefined : value))}, by ${axis}`,
    results: family,
    axis,
    sizeOf: (result) => (areTensors ? elementsOf(`${result.params.shape}+${result.params.others}`) : productOf(factors(result))),
  };
}

/** A family's cases have the same parameters, and differ only in sizes. */
function seriesOfFamily(family) {
  const sizes = sizesOf(family[0]).sort(([a], [b]) => (b === "shape") - (a === "shape"));
  const varying = sizes.map(([name]) => name).filter((name) => distinct(family, (result) => result.params[name]).length > 1);
  const all = varying.flatMap((axis) => {
    const follows = (name, place) => growsWith(family, axis, (result) => dimensionsOf(result.params[name])[place]);
    const followers = new Map(sizes.map(([name, value]) => [name, dimensionsOf(value).map((_, place) => follows(name, place))]));
    return [...seriesAlong(family, axis, () => false), ...seriesAlong(family, axis, (name, place) => followers.get(name)?.[place])];
  });
  // The product of an operator's shape and its options would mean nothing.
  if (varying.length > 1 && (!varying.includes("shape") || varying.join() === "shape,others")) all.push(seriesOfAll(family, varying));
  const sweeps = all.filter((series) => distinct(series.results, series.sizeOf).length > 1);
  return [...groupBy(sweeps, (series) => JSON.stringify(distinct(series.results, caseOf))).values()].map(([first]) => first);
}

/** Whether no dimension shrinks from one case to the next, so that a line may join them. */
function isOrdered({ results, sizeOf }) {
  const steps = [...results].sort((a, b) => sizeOf(a) - sizeOf(b)).map((result) => sizesOf(result).flatMap(([, value]) => dimensionsOf(value)));
  return steps.every((sizes, step) => step === 0 || sizes.every((size, place) => size >= steps[step - 1][place]));
}

/** By name. Sweeps that a line can join come first, and then the longest. */
function scalingSeries(results) {
  const familyOf = (result) => seriesName(result, (_, value) => (isSize(value) ? "*" : value));
  const all = [...groupBy(results.filter(isTimed), familyOf).values()].flatMap(seriesOfFamily);
  for (const series of all) Object.assign(series, { isOrdered: isOrdered(series), cases: distinct(series.results, caseOf).length });
  const isSweep = (series) => series.isOrdered && series.cases > 2;
  return new Map(all.sort((a, b) => isSweep(b) - isSweep(a) || b.cases - a.cases).map((series) => [series.name, series]));
}

function drawScaling(name, series) {
  if (!series) return draw("scaling", "No benchmark has several sizes. Try --shape 4096x256..8192.");
  const { results, sizeOf, isOrdered: showLine } = series;
  const rateOf = (result) => result.metrics["roofline.achieved_gbps"];
  const hasRates = results.every((result) => rateOf(result) > 0);
  const point = (result) => ({
    x: sizeOf(result),
    y: hasRates ? rateOf(result) : timeOf(result),
    tip: `${caseOf(result)}, ${result.variant}: ${figure(timeOf(result))} us`,
  });
  const sorted = [...results].sort((a, b) => sizeOf(a) - sizeOf(b));
  const datasets = byVariant(sorted, (result) => result, point, { showLine, borderWidth: 2 });
  const x = logAxis(series.axis, results.map(sizeOf));
  const y = hasRates ? axis("GB/s", { beginAtZero: true }) : logAxis("us", results.map(timeOf));
  const notes = [
    `${name}. ${hasRates ? "Higher" : "Lower"} is faster.`,
    name.includes("*") && "A size shown as * grows along the axis too.",
    !showLine && "No line joins these cases, since some sizes shrink as others grow.",
  ];
  draw("scaling", notes.filter(Boolean).join(" "), { type: "scatter", data: { datasets }, options: { scales: { x, y } } });
}
