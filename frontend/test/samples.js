// Small contents, as profmagic/_views/payload.py would send them, and the State around them.
import "./page.js";
import { State } from "../src/state";

/**
 * Packs rows of slices, each `{ id, from, to }` with any column of a PackedBlock.
 * Links such as `operator` are positions in the block.
 */
export function packed(rows, complete = true) {
  const slices = rows.flat();
  const column = (value) => Float64Array.from(slices, (slice, at) => value(slice, slices[at - 1]));
  const given = (key, otherwise) => [key, column((slice) => slice[key] ?? otherwise)];
  return {
    complete,
    rowLengths: Int32Array.from(rows, (row) => row.length),
    idGap: column((slice, before) => slice.id - (before?.id ?? 0)),
    gapNs: column((slice, before) => slice.from - (before?.to ?? 0)),
    durationNs: column((slice) => slice.to - slice.from),
    ...Object.fromEntries([
      ...["sort", "childrenNs", "selfDeviceNs", "deviceNs"].map((key) => given(key, 0)),
      ...["step", "sizeBytes", "operator", "launch", "forward"].map((key) => given(key, -1)),
    ]),
  };
}

/** Two steps. In each, aten::linear calls aten::mm, which launches a kernel. */
export const ROWS = [
  [
    { id: 0, from: 1000, to: 3000, sort: 0, step: 0, childrenNs: 1000, deviceNs: 2500 },
    { id: 3, from: 6000, to: 8000, sort: 0, step: 1, childrenNs: 1000, deviceNs: 500 },
  ],
  [
    { id: 1, from: 1500, to: 2500, sort: 1, step: 0, selfDeviceNs: 2500, deviceNs: 2500 },
    { id: 4, from: 6500, to: 7500, sort: 1, step: 1, selfDeviceNs: 500, deviceNs: 500 },
  ],
  [
    { id: 2, from: 3000, to: 5500, sort: 2, step: 0, operator: 2, launch: 2 },
    { id: 5, from: 8000, to: 8500, sort: 2, step: 1, operator: 3, launch: 3 },
  ],
];

export function content(changes = {}) {
  return {
    spanNs: 10_000,
    strings: ["aten::linear", "aten::mm", "void ns::GEMM<float>()", "[[8, 32], [32, 16]]"],
    shortNames: { 2: "GEMM" },
    dtypeNames: { float: "float32", "c10::Half": "float16" },
    lanes: [
      { name: "Main thread", role: "thread", device: "cpu" },
      { name: "Stream 7", role: "stream", device: "cuda:0" },
    ],
    laneOfRow: Int32Array.of(0, 0, 1),
    sorts: { name: [0, 1, 2], shapes: [-1, 3, 3], dtypes: [-1, -1, -1], counts: [1, 1, 1] },
    steps: { areReal: true, startNs: [500, 5000], endNs: [4000, 9000] },
    block: packed(ROWS),
    ...changes,
  };
}

export const stateOf = (changes, source = null) => new State(content(changes), source);

/** A state whose overview is thinned, and the questions that it has put to its kernel. */
export function liveState(rows = ROWS) {
  const questions = [];
  const ask = (span) => new Promise((answer, fail) => questions.push({ span, answer, fail }));
  return [stateOf({ block: packed(rows, false) }, { detail: ask, sums: ask }), questions];
}

/** Lets the reactions to settled promises run. */
export const settled = () => new Promise(setImmediate);
