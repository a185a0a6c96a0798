import assert from "node:assert/strict";
import { test } from "node:test";
import { CallTree } from "../src/cell/tree";

/** The cell's one line calls a data set's method, and a model's that calls a helper. */
function tree(selfUs = [1, 10, 2, 5, 30]) {
  const [main, item, first, last, helper] = selfUs;
  const totalUs = [main + item + first + last + helper, item, first, last + helper, helper];
  return new CallTree({
    functions: [
      { name: null, file: null, lines: [[1, "fit()"]] },
      { name: "item", file: "data.py", lines: [[8, "        return read()"]] },
      {
        name: "forward",
        file: "net.py",
        lines: [
          [3, "    def forward(x):"],
          [4, "        x = norm(x)"],
          [40, "        return helper(x)"],
        ],
      },
      { name: "helper", file: "net.py", lines: [[50, "return x"]] },
    ],
    caller: Int32Array.of(-1, 0, 0, 0, 3),
    function: [0, 1, 2, 2, 3],
    line: [1, 8, 4, 40, 50],
    selfNs: selfUs.map((us) => us * 1000),
    ofCell: [{ values: totalUs }],
  });
}

const shown = (made) =>
  made.rows().map((row) => `${row.depth} ${row.text ?? row.shown?.name ?? "⋯"}`);

test("the hottest path opens, with the costliest function first", () => {
  const made = tree();
  assert.deepEqual(shown(made), ["0 fit()"]);
  made.openTo(made.hottest());
  assert.deepEqual(shown(made), [
    ...["0 fit()", "1 forward", "1 def forward(x):", "1     x = norm(x)", "1 ⋯"],
    ...["1     return helper(x)", "2 helper", "2 return x", "1 item", "1 return read()"],
  ]);
});

test("the hottest line is not one in a function that takes little of its caller's time", () => {
  assert.equal(tree([1, 10, 2, 50, 3]).hottest(), 3);
});

test("a site is within its callers only", () => {
  const within = [0, 1, 2, 3, 4].filter((outer) => tree().isWithin(4, outer));
  assert.deepEqual(within, [0, 3, 4]);
  assert.equal(tree().isWithin(-1, 0), false);
});
