import assert from "node:assert/strict";
import { test } from "node:test";
import { counted, duration, formatted, instant, percent, shapes, size } from "../src/format";
import { content } from "./samples.js";

test("quantities have three digits, and change unit before they would round to four", () => {
  const times = [0, 1234, 9994, 9996, 99_960, 999_400, 999_500, -2.5e9].map(duration);
  assert.deepEqual(times, [
    "0 µs",
    "1.23 µs",
    "9.99 µs",
    "10.0 µs",
    "100 µs",
    "999 µs",
    "1.00 ms",
    "-2.50 s",
  ]);
  assert.deepEqual([7, 999, 1000, 1536, 2 ** 30].map(size), [
    "7 B",
    "999 B",
    "0.98 KiB",
    "1.50 KiB",
    "1.00 GiB",
  ]);
});

test("large quantities read as they do in the text summary", () => {
  assert.equal(duration(3600e9), "3,600 s");
  assert.equal(size(2 ** 50), "1.00 PiB");
});

test("a small share is not shown as nothing", () => {
  assert.deepEqual([0, 0.004, 0.005, 0.5, 1].map(percent), ["0%", "<1%", "1%", "50%", "100%"]);
});

test("nouns follow their count", () => {
  assert.deepEqual(
    [0, 1, 1200].map((n) => counted(n, "call")),
    ["0 calls", "1 call", "1,200 calls"],
  );
});

test("neighbouring ticks have different labels at every zoom", () => {
  assert.deepEqual(
    [instant(1500, 500), instant(2e6, 1e6), instant(3e9, 5e8)],
    ["1.5 µs", "2 ms", "3.0 s"],
  );
  for (const ns of [0, 999_000, 7e9, 4e12]) {
    for (let power = 1; power <= 1e10; power *= 10) {
      for (const step of [power, 2 * power, 5 * power]) {
        assert.notEqual(instant(ns, step), instant(ns + step, step));
      }
    }
  }
});

test("shapes leave out what is no tensor", () => {
  assert.equal(shapes("[[8, 32], [], [[2], [3, 4]]]"), "8×32, 2, 3×4");
  assert.equal(shapes("[[], []]"), "no dimensions");
  assert.equal(shapes("3 variants"), "3 variants");
});

test("each format of a column", () => {
  const given = content();
  given.strings.push('["float", "Scalar", "constructor", "c10::Half", "float"]', '["Scalar"]');
  for (const [format, value, text] of [
    ["name", 1, "aten::mm"],
    ["name", 2, "GEMM"],
    ["word", 2, "void ns::GEMM<float>()"],
    ["shapes", 3, "8×32, 32×16"],
    ["dtypes", 4, "float32, float16"],
    ["dtypes", 5, "–"],
    ["count", 12_345, "12,345"],
    ["time", 1500, "1.50 ms"],
    ["size", 2048, "2.00 KiB"],
    ["rate", 3e12, "3.00 TFLOP/s"],
    ["percent", 49.6, "50%"],
  ]) {
    assert.equal(formatted(given, format, value), text);
  }
});

test("unknown is not zero, and -1 is unknown only as an index", () => {
  const shown = (format, value) => formatted(content(), format, value);
  assert.deepEqual([shown("time", Number.NaN), shown("name", -1)], ["–", "–"]);
  assert.deepEqual([shown("time", 0), shown("size", -1)], ["0 µs", "-1 B"]);
});
