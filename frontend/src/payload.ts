// Reads the wire format that profmagic/_views/columns.py writes.

export type Column = Int32Array | Float64Array;
export type Bytes = Uint8Array<ArrayBuffer>;

interface PackedColumn {
  $at: number;
  length: number;
  width: number;
  /** Added to every whole number; null for floats. */
  base: number | null;
}

export function fromBase64(text: string): Bytes {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

export function gunzip(bytes: Bytes): Response {
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip")));
}

export async function unpack<T>(packed: Bytes): Promise<T> {
  const buffer = await gunzip(packed).arrayBuffer();
  const headerLength = new DataView(buffer).getUint32(0, true);
  const header = new TextDecoder().decode(new Uint8Array(buffer, 4, headerLength));
  return withColumns(JSON.parse(header), new Uint8Array(buffer, 4 + headerLength)) as T;
}

function withColumns(value: unknown, planes: Uint8Array): unknown {
  if (typeof value !== "object" || value === null) return value;
  if ("$at" in value) return readColumn(value as PackedColumn, planes);
  const record = value as Record<string, unknown>;
  for (const key in record) record[key] = withColumns(record[key], planes);
  return record;
}

function readColumn({ $at, length, width, base }: PackedColumn, planes: Uint8Array): Column {
  const planeAt = (index: number) => planes.subarray($at + index * length);
  if (base === null) {
    const bytes = new Uint8Array(length * 8);
    for (let index = 0; index < 8; index++) {
      const plane = planeAt(index);
      for (let i = 0; i < length; i++) bytes[i * 8 + index] = plane[i];
    }
    return new Float64Array(bytes.buffer);
  }
  const isSmall = width <= 3 && base > -(2 ** 30);
  const values = isSmall ? new Int32Array(length) : new Float64Array(length);
  values.fill(base);
  for (let index = 0; index < width; index++) {
    const plane = planeAt(index);
    const scale = 256 ** index;
    for (let i = 0; i < length; i++) values[i] += plane[i] * scale;
  }
  return values;
}

export function runningSum(gaps: Column): Float64Array {
  const sums = new Float64Array(gaps.length);
  for (let i = 0, sum = 0; i < gaps.length; i++) {
    sum += gaps[i];
    sums[i] = sum;
  }
  return sums;
}

/** The first index in [from, to) whose value exceeds `limit`, or `to`. Values must not fall. */
export function firstAbove(values: Column, limit: number, from = 0, to = values.length): number {
  let low = from;
  let high = to;
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] > limit) high = middle;
    else low = middle + 1;
  }
  return low;
}
