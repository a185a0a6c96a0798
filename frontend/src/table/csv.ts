import type { Content } from "../content";
import { el } from "../dom";
import { isText } from "../format";
import type { TableModel } from "./model";

function quoted(text: string): string {
  // A spreadsheet would run such text as a formula.
  const inert = /^[=+\-@\t\r]/.test(text) ? `'${text}` : text;
  return `"${inert.replaceAll('"', '""')}"`;
}

/** The rows, as filtered and sorted, with full names and unrounded numbers. */
export function csvText(content: Content, model: TableModel): string {
  const { columns } = model.table;
  // Sums and their parts together would count everything twice. But a module has time of its own.
  const hasPaths = columns.some(({ key }) => key === "path");
  const rows = model.visibleRows(true).filter((row) => hasPaths || !model.children[row].length);
  const lines = rows.map((row) =>
    columns.map((column) => {
      const value = model.values(column)[row];
      if (isText(column.format)) return value < 0 ? "" : quoted(content.strings[value]);
      return Number.isNaN(value) ? "" : `${Number(value.toPrecision(15))}`;
    }),
  );
  return [columns.map(({ key }) => key), ...lines]
    .map((cells) => `${cells.join(",")}\r\n`)
    .join("");
}

export function downloadCsv(content: Content, model: TableModel): void {
  const href = URL.createObjectURL(new Blob([csvText(content, model)], { type: "text/csv" }));
  el("a", { href, download: `${model.table.id}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
