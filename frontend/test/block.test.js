import assert from "node:assert/strict";
import { test } from "node:test";
import { arrowsOf, rowOf, sliceAt, sumsIn, toBlock } from "../src/block";
import { content, packed, ROWS } from "./samples.js";

const block = toBlock(packed(ROWS));

test("times and ids come back from their gaps", () => {
  assert.deepEqual([...block.startNs], [1000, 6000, 1500, 6500, 3000, 8000]);
  assert.deepEqual([...block.endNs], [3000, 8000, 2500, 7500, 5500, 8500]);
  assert.deepEqual([...block.id], [0, 3, 1, 4, 2, 5]);
});

test("empty rows hold no slice", () => {
  const gappy = toBlock(packed([[], ROWS[0], [], ROWS[1]]));
  assert.deepEqual(
    [0, 1, 2, 3].map((slice) => rowOf(gappy, slice)),
    [1, 1, 3, 3],
  );
  assert.equal(sliceAt(gappy, 2, 2000, 1e9), -1);
});

test("a click finds the slice under it, or the nearest within reach", () => {
  const found = [2000, 3050, 3200, 5950, 8050].map((ns) => sliceAt(block, 0, ns, 100));
  assert.deepEqual(found, [0, 0, -1, 1, 1]);
  assert.deepEqual(
    [4400, 4600].map((ns) => sliceAt(block, 0, ns, 5000)),
    [0, 1],
  );
});

test("a range sums the slices that start in it", () => {
  const sums = sumsIn(block, [1, 0, 1], [1500, 8000]);
  assert.deepEqual(
    Object.fromEntries(Object.entries(sums).map(([key, each]) => [key, [...each]])),
    {
      calls: [1, 0, 1],
      total_ns: [2000, 2000, 2500],
      self_ns: [1000, 2000, 2500],
      self_device_ns: [0, 3000, 0],
      device_ns: [500, 3000, 0],
      delay_ns: [0, 0, 500],
      delays: [0, 0, 1],
    },
  );
});

test("an operator, its caller and its kernel all show the same arrow", () => {
  for (const slice of [1, 3, 5])
    assert.deepEqual(arrowsOf(block, content().laneOfRow, slice), [[3, 5]]);
});

test("a forward operator has one arrow to its backward pass", () => {
  const linked = toBlock(
    packed([
      [
        { id: 0, from: 0, to: 10 },
        { id: 1, from: 20, to: 40, forward: 0 },
      ],
      [{ id: 2, from: 25, to: 35, forward: 0 }],
    ]),
  );
  for (const slice of [0, 1]) assert.deepEqual(arrowsOf(linked, [0, 0], slice), [[0, 1]]);
});
