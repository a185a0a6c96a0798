import assert from "node:assert/strict";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import { firstAbove, fromBase64, runningSum, unpack } from "../src/payload";

function sent(header, planes) {
  const json = Buffer.from(JSON.stringify(header));
  const length = Buffer.alloc(4);
  length.writeUInt32LE(json.length);
  return fromBase64(
    gzipSync(Buffer.concat([length, json, Buffer.from(planes)])).toString("base64"),
  );
}

async function column(width, base, length, planes) {
  return [...(await unpack(sent({ $at: 0, length, width, base }, planes)))];
}

test("whole numbers are their base plus their byte planes", async () => {
  assert.deepEqual(await column(2, -1, 3, [0, 1, 3, 0, 0, 2]), [-1, 0, 514]);
  assert.deepEqual(await column(0, -1, 2, []), [-1, -1]);
  assert.deepEqual(await column(0, 0, 0, []), []);
});

test("times beyond 32 bits keep every nanosecond", async () => {
  assert.deepEqual(await column(4, 0, 1, [1, 0, 0, 128]), [2 ** 31 + 1]);
  assert.deepEqual(await column(7, 0, 1, [1, 0, 0, 0, 0, 0, 16]), [2 ** 52 + 1]);
  assert.deepEqual(await column(1, -(2 ** 40), 1, [1]), [1 - 2 ** 40]);
});

test("floats keep their bits, and unknown stays unknown", async () => {
  const values = [0.1, Number.NaN, -3e300];
  const bytes = new Uint8Array(Float64Array.from(values).buffer);
  const planes = bytes.map((_, at) => bytes[(at % 3) * 8 + Math.floor(at / 3)]);
  assert.deepEqual(await column(8, null, 3, planes), values);
});

test("columns are found at any depth, among text and nulls", async () => {
  const at = ($at) => ({ $at, length: 2, width: 1, base: 0 });
  const header = { title: "前向", status: null, tables: [{ values: at(2) }], first: at(0) };
  assert.deepEqual(await unpack(sent(header, [1, 2, 3, 4])), {
    ...header,
    tables: [{ values: Int32Array.of(3, 4) }],
    first: Int32Array.of(1, 2),
  });
});

test("a running sum does not overflow", () => {
  assert.deepEqual(
    [...runningSum(Int32Array.of(2 ** 30, 2 ** 30, -1))],
    [2 ** 30, 2 ** 31, 2 ** 31 - 1],
  );
});

test("firstAbove agrees with a plain search in every window", () => {
  const values = Int32Array.of(1, 3, 3, 3, 8, 9);
  for (let limit = 0; limit <= 9; limit++) {
    for (let from = 0; from <= values.length; from++) {
      for (let to = from; to <= values.length; to++) {
        const notAbove = values.subarray(from, to).filter((value) => value <= limit);
        assert.equal(firstAbove(values, limit, from, to), from + notAbove.length);
      }
    }
  }
});
