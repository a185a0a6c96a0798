import assert from "node:assert/strict";
import { test } from "node:test";
import { toBlock } from "../src/block";
import { roundStep, spanOfStep, stepAt, toNs, toX } from "../src/timeline/axis";
import { arranged, laneTitle } from "../src/timeline/lanes";
import { tellingRows } from "../src/timeline/minimap";
import { goToMatch, highlightText, matchesIn } from "../src/timeline/search";
import { content, liveState, packed, stateOf } from "./samples.js";

test("pixels and times convert both ways, far from zero too", () => {
  const view = [4e12, 4e12 + 200];
  assert.deepEqual([toX(view, 800, 4e12 + 50), toNs(view, 800, 200)], [200, 4e12 + 50]);
});

test("ticks are 1, 2 or 5 times a power of ten apart", () => {
  assert.deepEqual([1, 1.1, 2, 2.1, 5.1, 1000, 4e9].map(roundStep), [1, 2, 2, 5, 10, 1000, 5e9]);
});

test("a time between steps, or in a file without steps, is in none", () => {
  assert.deepEqual(
    [0, 500, 4500, 5000, 9500].map((ns) => stepAt(stateOf(), ns)),
    [-1, 0, -1, 1, -1],
  );
  assert.equal(stepAt(stateOf({ steps: { ...content().steps, areReal: false } }), 600), -1);
});

test("a step reaches to the end of the kernels that it launched", () => {
  assert.deepEqual(
    [0, 1].map((step) => spanOfStep(stateOf(), step)),
    [
      [500, 5500],
      [5000, 9000],
    ],
  );
});

test("the device's lanes stay in sight, below the first thread", () => {
  const order = (roomPx, ...names) => {
    const bands = names.map((name) => ({ lane: { name, role: name.split(" ")[0] }, rows: [0, 1] }));
    return arranged(bands, roomPx)
      .map(({ lane }) => lane.name)
      .join();
  };
  const lanes = ["python", "lines", "thread 1", "thread 2", "thread 3", "stream"];
  assert.equal(order(999, ...lanes), "lines,thread 1,thread 2,thread 3,stream,python");
  assert.equal(order(160, ...lanes), "lines,thread 1,thread 2,stream,thread 3,python");
  assert.equal(order(0, ...lanes), "lines,thread 1,stream,thread 2,thread 3,python");
  assert.equal(order(0, "stream", "lines"), "lines,stream");
  assert.deepEqual(content().lanes.map(laneTitle), ["Main thread", "cuda:0 · Stream 7"]);
});

test("the minimap has a stream even if a thread is fuller", () => {
  assert.deepEqual(tellingRows(stateOf(), 1, 2), [[2]]);
  assert.deepEqual(tellingRows(stateOf(), 2, 2), [[0, 1], [2]]);
});

test("search looks in full names and in shapes", () => {
  const found = (typed) => [...highlightText(stateOf(), typed).sorts];
  assert.deepEqual([" NS::gemm ", "8x32", "aten", "conv"].map(found), [
    [0, 0, 1],
    [0, 1, 1],
    [1, 1, 0],
    [0, 0, 0],
  ]);
  assert.equal(highlightText(stateOf(), "  "), null);
});

function next(state, direction) {
  goToMatch(state, matchesIn(state, state.block), direction);
  return state.selectedId;
}

test("matches are visited in order of time, from the view on, and go round", () => {
  const state = stateOf();
  state.setHighlight(highlightText(state, "aten"));
  state.setView(5000, 6000);
  assert.deepEqual(
    [1, 1, 1, 1, -1, -1].map((direction) => next(state, direction)),
    [3, 4, 0, 1, 0, 4],
  );
});

test("with no match, nothing is selected", () => {
  const state = stateOf();
  state.setHighlight(highlightText(state, "conv"));
  assert.equal(next(state, 1), -1);
});

for (const [direction, id] of [
  [1, 3],
  [-1, 9],
]) {
  test(`a live viewer whose nearby matches are all behind goes on in direction ${direction}`, (context) => {
    context.mock.timers.enable({ apis: ["setTimeout"] });
    const [state] = liveState();
    state.setView(4000, 5000);
    state.block = toBlock(
      packed([
        [
          { id: 8, from: 3800, to: 3810 },
          { id: 9, from: 3900, to: 3910 },
        ],
        [],
        [],
      ]),
    );
    state.setHighlight(highlightText(state, "linear"));
    assert.equal(next(state, direction), id);
  });
}
