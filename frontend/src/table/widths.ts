// Which columns a table has room for. It never scrolls sideways while some can give way.
import { DETAIL, type Format, type TableColumn } from "../content";

const WIDTHS: Record<Format, [leastPx: number, share: number]> = {
  name: [110, 1],
  shapes: [150, 1.6],
  dtypes: [80, 0],
  word: [104, 0],
  count: [66, 0],
  time: [96, 0],
  size: [96, 0],
  rate: [104, 0],
  percent: [96, 0],
};
const FIRST: [number, number] = [160, 2];

function widthOf({ least_px, format }: TableColumn, index: number): [number, number] {
  return least_px ? [least_px, 1] : index ? WIDTHS[format] : FIRST;
}

export const leastPx = (columns: TableColumn[]) =>
  columns.reduce((sum, column, index) => sum + widthOf(column, index)[0], 0);

/** The column that the table is sorted by stays. */
export function fitting(all: TableColumn[], sortedBy: TableColumn, px: number): TableColumn[] {
  for (let limit = DETAIL; ; limit--) {
    const columns = all.filter((each) => each.gives_way < limit || each === sortedBy);
    if (limit === 1 || leastPx(columns) <= px) return columns;
  }
}

export const tracks = (columns: TableColumn[]) =>
  columns
    .map(widthOf)
    .map(([px, share]) => (share ? `minmax(${px}px,${share}fr)` : `${px}px`))
    .join(" ");
