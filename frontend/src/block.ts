// A set of slices, sorted by row and then by start. Within a row they do not overlap.
import { NONE, type PackedBlock, type Span, type Sums } from "./content";
import { type Column, firstAbove, runningSum } from "./payload";

export interface Block extends PackedBlock {
  length: number;
  /** Row r holds the slices from rowStart[r] up to rowStart[r + 1]. */
  rowStart: number[];
  /** The slice's number in the kernel's trace. */
  id: Float64Array;
  startNs: Float64Array;
  endNs: Float64Array;
  /** The durations of all slices up to and including this one. */
  busyThroughNs: Float64Array;
}

export function toBlock(packed: PackedBlock): Block {
  const { length } = packed.gapNs;
  const startNs = new Float64Array(length);
  const endNs = new Float64Array(length);
  for (let i = 0, time = 0; i < length; i++) {
    startNs[i] = time + packed.gapNs[i];
    time = startNs[i] + packed.durationNs[i];
    endNs[i] = time;
  }
  return {
    ...packed,
    length,
    rowStart: [0, ...runningSum(packed.rowLengths)],
    id: runningSum(packed.idGap),
    startNs,
    endNs,
    busyThroughNs: runningSum(packed.durationNs),
  };
}

export function rowOf(block: Block, slice: number): number {
  return block.rowStart.findIndex((start) => start > slice) - 1;
}

/** The slice of a row at a time, or else the nearest within `slackNs`. */
export function sliceAt(block: Block, row: number, timeNs: number, slackNs: number): number {
  const [from, to] = [block.rowStart[row], block.rowStart[row + 1]];
  const next = firstAbove(block.startNs, timeNs, from, to);
  const sinceNs = next > from ? timeNs - block.endNs[next - 1] : Infinity;
  const untilNs = next < to ? block.startNs[next] - timeNs : Infinity;
  if (Math.min(sinceNs, untilNs) > slackNs) return NONE;
  return sinceNs <= untilNs ? next - 1 : next;
}

/** Over the slices that start in the span. */
export function sumsIn(block: Block, counts: Column, [startNs, endNs]: Span): Sums {
  const zeros = () => new Float64Array(counts.length);
  const sums = {
    calls: zeros(),
    total_ns: zeros(),
    self_ns: zeros(),
    self_device_ns: zeros(),
    device_ns: zeros(),
    delay_ns: zeros(),
    delays: zeros(),
  };
  for (let i = 0; i < block.length; i++) {
    if (block.startNs[i] < startNs || block.startNs[i] >= endNs) continue;
    const sort = block.sort[i];
    sums.calls[sort] += counts[sort];
    sums.total_ns[sort] += block.durationNs[i];
    sums.self_ns[sort] += block.durationNs[i] - block.childrenNs[i];
    sums.self_device_ns[sort] += block.selfDeviceNs[i];
    sums.device_ns[sort] += block.deviceNs[i];
    if (block.launch[i] === NONE) continue;
    sums.delay_ns[sort] += Math.max(0, block.startNs[i] - block.endNs[block.launch[i]]);
    sums.delays[sort]++;
  }
  return sums;
}

const MOST_ARROWS = 80;

/** From operators to their device work and from forward to backward, for a slice and its inside. */
export function arrowsOf(block: Block, laneOfRow: Column, slice: number): [number, number][] {
  const row = rowOf(block, slice);
  const laneEnd = block.rowStart[laneOfRow.lastIndexOf(laneOfRow[row]) + 1];
  const isInside = (other: number) =>
    other === slice ||
    (other >= block.rowStart[row + 1] &&
      other < laneEnd &&
      block.startNs[other] >= block.startNs[slice] &&
      block.endNs[other] <= block.endNs[slice]);
  const source = block.operator[slice] === NONE ? block.launch[slice] : block.operator[slice];
  if (source !== NONE) return [[source, slice]];

  const arrows: [number, number][] = [];
  const linkedForwards = new Set<number>();
  for (let i = 0; i < block.length && arrows.length < MOST_ARROWS; i++) {
    const [operator, launch, forward] = [block.operator[i], block.launch[i], block.forward[i]];
    if (operator !== NONE && isInside(operator)) arrows.push([operator, i]);
    else if (launch !== NONE && isInside(launch)) arrows.push([launch, i]);
    // The engine's wrapper and the backward operator inside it have the same link.
    if (forward !== NONE && !linkedForwards.has(forward) && (isInside(forward) || isInside(i))) {
      linkedForwards.add(forward);
      arrows.push([forward, i]);
    }
  }
  return arrows;
}
