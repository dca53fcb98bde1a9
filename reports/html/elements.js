// SPDX-License-Identifier: Apache-2.0
// Builds the parts that the sections share. A string always becomes text, and never markup.
"use strict";

const byId = (id) => document.getElementById(id);

function element(tag, text = "", className = "") {
  return Object.assign(document.createElement(tag), { textContent: text }, className ? { className } : {});
}

/** Children that are undefined, false or empty are left out. */
function parentOf(tag, children, className = "") {
  const parent = element(tag, "", className);
  for (const child of children) if (child) parent.append(child);
  return parent;
}

function styled(node, style) {
  Object.assign(node.style, style);
  return node;
}

/** A <details> that asks for its content when it is first opened. */
function disclosure(summary, content) {
  const details = parentOf("details", [parentOf("summary", summary)]);
  details.firstChild.addEventListener("click", () => details.append(parentOf("div", content())), { once: true });
  return details;
}

/** Rows of text, of which the first holds the headings. */
function smallTable(rows, isNumber) {
  const cells = (row, index) => row.map((text, column) => element(index === 0 ? "th" : "td", text, isNumber(column) ? "number" : ""));
  return parentOf("table", rows.map((row, index) => parentOf("tr", cells(row, index))));
}

const tile = (value, label, className = "") => parentOf("div", [element("b", value), label], `tile ${className}`);

/** Replaces all of a section but its heading. */
function fill(id, content, note) {
  const section = byId(id);
  for (const canvas of section.querySelectorAll("canvas")) Chart.getChart(canvas)?.destroy();
  section.replaceChildren(section.firstElementChild, ...content, element("p", note, "aside"));
}
