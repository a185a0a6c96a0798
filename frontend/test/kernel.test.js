import assert from "node:assert/strict";
import { test } from "node:test";
import { Kernel } from "../src/kernel";

/** A widget model whose kernel answers each message with `[fields, buffers]`. */
function kernelThatReplies(reply) {
  let listener;
  return new Kernel({
    get: () => 7,
    on: (_, given) => {
      listener = given;
    },
    send(message) {
      const [fields, buffers] = reply(message);
      setImmediate(() => listener({ id: message.id, ...fields }, buffers));
    },
  });
}

test("answers are put together from chunks of any kind of buffer, and not mixed up", async () => {
  const first = new Map();
  const kernel = kernelThatReplies(({ id, offset, start, revision }) => {
    if (!offset) first.set(id, start + revision);
    const bytes = Uint8Array.of(0, first.get(id) + offset, first.get(id) + offset + 1);
    return [{ total: 4 }, [offset ? bytes.slice(1).buffer : new DataView(bytes.buffer, 1)]];
  });
  const answers = await Promise.all([3, 13].map((start) => kernel.ask({ start })));
  assert.deepEqual(answers, [Uint8Array.of(10, 11, 12, 13), Uint8Array.of(20, 21, 22, 23)]);
});

test("an error or an empty answer is a failure with its reason", async () => {
  await assert.rejects(kernelThatReplies(() => [{ error: "Gone." }]).ask({}), /Gone/);
  await assert.rejects(kernelThatReplies(() => [{ total: 4 }, []]).ask({}), /empty/);
});
