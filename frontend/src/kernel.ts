// Questions to the kernel, over an anywidget model; profmagic/_views/widgets.py answers them.
import type { Bytes } from "./payload";

interface Reply {
  id: string;
  total?: number;
  error?: string;
}

export interface WidgetModel {
  get(name: string): unknown;
  set(name: string, value: unknown): void;
  save_changes(): void;
  send(content: object): void;
  on(
    event: "msg:custom",
    listener: (reply: Reply, buffers: (ArrayBufferView | ArrayBuffer)[]) => void,
  ): void;
  on(event: `change:${string}`, listener: () => void): void;
}

/** The kernel answers only between cells, so a slow answer is no lost one. */
export class Kernel {
  private readonly waiting = new Map<
    string,
    (reply: Reply, chunk?: ArrayBufferView | ArrayBuffer) => void
  >();

  constructor(private readonly model: WidgetModel) {
    model.on("msg:custom", (reply, buffers) => this.waiting.get(reply.id)?.(reply, buffers?.[0]));
  }

  ask(question: object): Promise<Bytes> {
    const id = Math.random().toString(36).slice(2);
    let answer: Bytes | null = null;
    let offset = 0;
    return new Promise<Bytes>((resolve, reject) => {
      this.waiting.set(id, ({ total = 0, error }, chunk) => {
        if (error || !chunk) return reject(new Error(error ?? "The kernel's answer was empty."));
        // Colab hands over a different kind of view than Jupyter does.
        const bytes = ArrayBuffer.isView(chunk)
          ? new Uint8Array(chunk.buffer, chunk.byteOffset, chunk.byteLength)
          : new Uint8Array(chunk);
        answer ??= new Uint8Array(total);
        answer.set(bytes, offset);
        offset += bytes.length;
        if (offset < total) this.model.send({ id, offset });
        else resolve(answer);
      });
      this.model.send({ revision: this.model.get("revision"), ...question, id, offset });
    }).finally(() => this.waiting.delete(id));
  }
}
