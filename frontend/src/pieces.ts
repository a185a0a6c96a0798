// Redoes the figures of modules and lines for a range.
import type { Pieces, Span } from "./content";

/** For each column's key, a figure for each row. */
export function sumPieces(all: Pieces[], rows: number, [fromNs, toNs]: Span) {
  const sums: Record<string, Float64Array> = {};
  for (const { row, gapNs, lengthNs, countsWhole, values } of all) {
    for (const key in values) sums[key] = new Float64Array(rows);
    for (let i = 0, startNs = 0; i < row.length; i++) {
      startNs += gapNs[i];
      const share = lengthNs?.[i]
        ? (Math.min(startNs + lengthNs[i], toNs) - Math.max(startNs, fromNs)) / lengthNs[i]
        : Number(startNs >= fromNs && startNs < toNs);
      if (share <= 0) continue;
      for (const key in values) sums[key][row[i]] += (countsWhole ? 1 : share) * values[key][i];
    }
  }
  return sums;
}
