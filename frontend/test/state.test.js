import assert from "node:assert/strict";
import { test } from "node:test";
import { liveState, packed, ROWS, settled, stateOf } from "./samples.js";

const DETAIL = packed([[{ id: 9, from: 900, to: 950 }, ...ROWS[0]], [], []]);

test("the view stays inside the trace, and keeps its length at an edge", () => {
  const state = stateOf();
  for (const [act, view] of [
    [() => state.setView(2000, 4000), [2000, 4000]],
    [() => state.pan(0.5), [3000, 5000]],
    [() => state.pan(9), [8000, 10_000]],
    [() => state.pan(-9), [0, 2000]],
    [() => state.zoom(100, 0.5), [0, 10_000]],
    [() => state.setView(500, 500), [475, 525]],
  ]) {
    act();
    assert.deepEqual(state.view, view);
  }
});

test("zooming keeps the time under the pointer, also at the closest zoom", () => {
  const state = stateOf();
  for (let i = 0; i < 12; i++) {
    state.zoom(0.5, 0.25);
    assert.equal(state.view[0] + (state.view[1] - state.view[0]) / 4, 2500);
  }
  assert.equal(state.view[1] - state.view[0], 50);
});

test("a trace shorter than the closest zoom is shown whole", () => {
  const state = stateOf({ spanNs: 1 });
  state.zoom(0.5, 0.5);
  assert.deepEqual(state.view, [0, 1]);
});

test("revealing selects by id and frames the slice, and listeners hear only what they asked", () => {
  const state = stateOf();
  const heard = [];
  for (const change of ["selection", "view", "range"]) state.on([change], () => heard.push(change));
  state.reveal(77);
  state.reveal(5);
  assert.deepEqual([state.selectedId, state.arrows, state.view], [5, [[3, 5]], [6500, 10_000]]);
  assert.deepEqual(heard, ["selection", "view"]);
});

test("a range is summed when its drag ends", () => {
  const state = stateOf();
  state.setRange([0, 5000], false);
  assert.equal(state.rangeSums, null);
  state.setRange([0, 5000]);
  assert.deepEqual([...state.rangeSums.total_ns], [2000, 1000, 2500]);
  state.setRange(null);
  assert.equal(state.rangeSums, null);
});

test("the kernel's sums of an earlier range are dropped", async () => {
  const [state, questions] = liveState();
  state.setRange([0, 1]);
  state.setRange([0, 2]);
  questions[1].answer("new");
  questions[0].answer("old");
  await settled();
  assert.deepEqual([state.rangeSums, state.sumsAreExact], ["new", true]);
});

test("without the kernel, sums come from the overview and are not called exact", async () => {
  const [state, questions] = liveState();
  state.setRange([0, 5000]);
  questions[0].fail(new Error("gone"));
  await settled();
  assert.deepEqual(
    [[...state.rangeSums.calls], state.problem, state.sumsAreExact],
    [[1, 1, 1], "gone", false],
  );
});

/** Waits for the view to settle, and answers what the state then asks. Returns the spans asked. */
async function answered(context, questions) {
  context.mock.timers.tick(1000);
  const asked = questions.splice(0);
  for (const { answer } of asked) answer(DETAIL);
  await settled();
  return asked.map(({ span }) => span);
}

test("detail is fetched once the view settles, and the selection stays on its slice", async (context) => {
  context.mock.timers.enable({ apis: ["setTimeout"] });
  const [state, questions] = liveState();
  state.select(1);
  state.setView(5000, 6000);
  state.setView(1000, 2000);
  assert.deepEqual(await answered(context, questions), [[750, 2250]]);
  assert.deepEqual([state.block.id[0], state.selected, state.selectedId], [9, 2, 3]);
  state.pan(0.1);
  assert.deepEqual(await answered(context, questions), []);
});

for (const [selection, asked] of [
  [-1, [[750, 2250]]],
  [0, []],
]) {
  test(`going away and straight back keeps the detail, with selection ${selection}`, async (context) => {
    context.mock.timers.enable({ apis: ["setTimeout"] });
    const [state, questions] = liveState();
    state.select(selection);
    state.setView(1000, 2000);
    await answered(context, questions);
    state.setView(8000, 9000);
    state.setView(1000, 2000);
    assert.deepEqual(await answered(context, questions), asked);
    assert.equal(state.block.id[0], 9);
  });
}
