// SPDX-License-Identifier: Apache-2.0
// What lies behind one result's verdict: the set's own verdict, its log and the kernels it launched.
"use strict";

const noteOf = (result) => [result.note, ...result.warnings].filter(Boolean).join("; ");
const hasEvidence = (result) => Boolean(result.setVerdict || result.replay || result.log || result.launches.length > 0);

function launchTable(launches) {
  const number = (value) => (value === undefined ? "" : figure(value));
  const rows = launches.map(({ name, count, us, own }) => [number(count), number(us), own ? "own" : "library", name]);
  return smallTable([["launches", "us", "author", "kernel"], ...rows], (column) => column < 2);
}

/** A list of elements, in which the absent parts are falsy. */
function evidenceOf({ setVerdict, replay, log, launches }) {
  const reason = setVerdict?.reason ? `: ${setVerdict.reason}` : ".";
  return [
    setVerdict && element("p", `The set's own tolerance ${setVerdict.passes ? "passes" : "rejects"} it${reason}`),
    log && element("pre", log),
    replay && parentOf("p", ["Replay: ", element("code", replay)]),
    launches.length > 0 && launchTable(launches),
  ];
}
