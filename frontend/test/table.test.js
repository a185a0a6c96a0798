import assert from "node:assert/strict";
import { test } from "node:test";
import { sumPieces } from "../src/pieces";
import { csvText } from "../src/table/csv";
import { TableModel } from "../src/table/model";
import { content } from "./samples.js";

const strings = ["mm", '=add("x")', "[[128, 32]]", "[[8, 32]]", "[[5]]", "Cat"];
const given = content({ strings, shortNames: {} });

/** Three operators; the rows under mm and add are their shapes. */
function table() {
  const column = (key, format, sums, values) => ({ key, format, sums, values });
  const model = new TableModel(given, {
    columns: [
      column("name", "name", null, [0, 0, 0, 1, 1, 5]),
      column("shapes", "shapes", null, [-1, 2, 3, -1, 4, -1]),
      column("total_us", "time", "total_ns", [0.3, 0.1 + 0.2 - 0.1, 0.1, 9, 9, Number.NaN]),
      column("flops_per_s", "rate", null, [1, 1, 1, 1, 1, 1]),
    ],
    parent: Int32Array.of(-1, 0, 0, -1, 3, -1),
    sortedBy: "total_us",
    rowOfSort: Int32Array.of(1, 2, 4, -1),
  });
  return [model, model.table.columns];
}

test("rows are sorted under their parents, with the unknown last in both directions", () => {
  const [model] = table();
  assert.deepEqual(model.visibleRows(), [3, 0, 5]);
  model.expanded.add(0);
  assert.deepEqual(model.visibleRows(), [3, 0, 1, 2, 5]);
  model.isDescending = false;
  assert.deepEqual(model.visibleRows(), [0, 2, 1, 3, 5]);
});

test("text is sorted without regard to case, and its numbers by size", () => {
  const [model, [name, shapes]] = table();
  Object.assign(model, { sortedBy: name, isDescending: false });
  assert.deepEqual(model.visibleRows(), [3, 5, 0]);
  Object.assign(model, { sortedBy: shapes, isFlat: true });
  assert.deepEqual(model.visibleRows(), [4, 2, 1, 5]);
});

test("the heaviest branch unfolds, and rows know their place in the tree", () => {
  const [model] = table();
  model.unfoldHeaviest();
  assert.deepEqual(model.visibleRows(), [3, 4, 0, 5]);
  assert.deepEqual([model.depth(3), model.depth(4)], [0, 1]);
  assert.deepEqual(
    [model.isWithin(4, 3), model.isWithin(4, 0), model.isWithin(3, 4)],
    [true, false, false],
  );
});

test("a filter needs all its words, and unfolds a row only for a match inside it", () => {
  const [model] = table();
  for (const [query, rows] of [
    ["MM", [0]],
    ["x32", [0, 1, 2]],
    [" 128×32  mm", [0, 1]],
    ["cat 32", []],
  ]) {
    model.query = query;
    assert.deepEqual(model.visibleRows(), rows, query);
  }
});

test("a range redoes the sums, hides idle rows, and makes the other figures unknown", () => {
  const [model, [, , time, rate]] = table();
  model.restrictTo({ calls: [1, 2, 0, 7], total_ns: [1000, 4000, 0, 7000] });
  assert.deepEqual(model.visibleRows(true), [0, 2, 1]);
  assert.deepEqual([model.text(time, 0), model.text(rate, 0)], ["5.00 µs", "–"]);
  model.restrictTo(null);
  assert.deepEqual([model.text(time, 0), model.text(rate, 0)], ["0.30 µs", "1.00 FLOP/s"]);
});

test("a range redoes the achieved rate from the calls in it, and the mean delay", () => {
  const column = (key, format, sums, values) => ({ key, format, sums, values });
  const model = new TableModel(given, {
    columns: [
      column("name", "name", null, [0, 1, 5]),
      column("calls", "count", "calls", [8, 4, 4]),
      column("total_us", "time", "total_ns", [50, 40, 10]),
      column("flops_per_s", "rate", null, [80, 100, Number.NaN]),
      column("launch_delay_us", "time", null, [1, 1, 1]),
    ],
    parent: Int32Array.of(-1, 0, 0),
    sortedBy: "total_us",
    rowOfSort: Int32Array.of(1, 2),
  });
  const shown = (at) => [0, 1, 2].map((row) => model.values(model.table.columns[at])[row]);
  const sums = { total_ns: [20_000, 5000], delay_ns: [6000, 2000], delays: [1, 1] };
  model.restrictTo({ ...sums, calls: [1, 1] });
  assert.deepEqual(shown(3), [40, 50, Number.NaN]);
  assert.deepEqual(shown(4), [4, 6, 2]);
  // The range cuts between an operator's kernels, so its share of their work is unknown.
  model.restrictTo({ ...sums, calls: [1, 2] });
  assert.deepEqual(shown(3), [Number.NaN, 50, Number.NaN]);
});

test("a shape is found however it is printed", () => {
  const [model] = table();
  for (const query of [
    "mm  128×32",
    "[128, 32]",
    "torch.Size([128, 32])",
    "128 x 32",
    "(128,32)",
  ]) {
    model.query = query;
    assert.deepEqual(model.visibleRows(), [0, 1], query);
  }
});

test("pieces count where they start, and spans as far as they overlap", () => {
  const [row, gapNs] = [
    [0, 1, 0],
    [10, 10, 10],
  ];
  const sums = sumPieces(
    [
      { row, gapNs, lengthNs: null, values: { bytes: [1, 2, 4] } },
      { row, gapNs, lengthNs: [10, 10, 10], values: { us: [10, 10, 10] } },
      { row, gapNs, lengthNs: [10, 10, 10], countsWhole: true, values: { calls: [1, 1, 1] } },
    ],
    2,
    [15, 32],
  );
  assert.deepEqual(
    [[...sums.bytes], [...sums.us], [...sums.calls]],
    [
      [4, 2],
      [7, 10],
      [2, 1],
    ],
  );
});

test("a column that is unknown does not become 0 in a range", () => {
  const [model, [, , time]] = table();
  time.values.fill(Number.NaN);
  model.restrictTo({ calls: [1, 1, 1, 1], total_ns: [0, 0, 0, 0] });
  assert.equal(model.text(time, 0), "–");
});

test("CSV has the innermost rows, with no formula, rounding noise or false zero", () => {
  const [model] = table();
  assert.deepEqual(csvText(given, model).split("\r\n"), [
    "name,shapes,total_us,flops_per_s",
    `"'=add(""x"")","[[5]]",9,1`,
    `"mm","[[128, 32]]",0.2,1`,
    `"mm","[[8, 32]]",0.1,1`,
    `"Cat",,,1`,
    "",
  ]);
  model.query = "cat";
  assert.equal(csvText(given, model).split("\r\n").length, 3);
});
