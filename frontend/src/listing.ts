// The cell's source, with each statement's cost beside it and as the heat of its background.
import { NONE, type TableColumn } from "./content";
import { el, fill } from "./dom";
import { formatted, percent } from "./format";
import { hasModifier } from "./keys";
import { notNarrowed } from "./range";
import type { State } from "./state";
import { highlightWhere, showHighlighted } from "./timeline/search";

const HEAT = "213, 94, 0";
const HOTTEST = 0.45;

export const heatColour = (ofHottest: number) => `rgba(${HEAT}, ${HOTTEST * ofHottest || 0})`;

function showLine(state: State, row: number): void {
  const { table, rowOfLine } = state.content.listing;
  const label = `Line ${rowOfLine.indexOf(row) + 1}`;
  state.setHighlight(highlightWhere(state, label, (sort) => table.rowOfSort[sort] === row));
  showHighlighted(state);
}

function line(state: State, columns: TableColumn[], heat: TableColumn, index: number): HTMLElement {
  const { source, rowOfLine } = state.content.listing;
  const row = rowOfLine[index];
  const known = Array.from(heat.values).filter((value) => !Number.isNaN(value));
  const value = row === NONE ? Number.NaN : heat.values[row];
  const share = value / known.reduce((a, b) => a + b, 0);
  const made = el(
    "div",
    { class: "line", role: "row" },
    el("span", { class: "number muted", role: "rowheader" }, `${index + 1}`),
    el("code", { role: "cell" }, source[index]),
    el("span", { class: "number", role: "cell" }, !Number.isNaN(share) && percent(share)),
    ...columns.map(({ format, values }) =>
      el(
        "span",
        { class: "number", role: "cell" },
        row !== NONE && formatted(state.content, format, values[row]),
      ),
    ),
  );
  if (row === NONE) return made;
  made.style.background = heatColour(value / Math.max(...known));
  made.tabIndex = 0;
  made.addEventListener("click", () => showLine(state, row));
  made.addEventListener(
    "keydown",
    (event) => event.key === "Enter" && !hasModifier(event) && showLine(state, row),
  );
  return made;
}

export function linesPanel(state: State): HTMLElement {
  const { source, table } = state.content.listing;
  const columns = table.columns.slice(1);
  const grid = el("div", { class: "listing", role: "table", "aria-label": "The cell's lines" });
  grid.style.setProperty("--figures", `${columns.length}`);
  const rows = el("div", { role: "rowgroup" });
  const headings = columns.map((column) => {
    const heading = el("button", { type: "button", "data-help": column.help }, column.title);
    heading.addEventListener("click", () => colourBy(column));
    return el("span", { class: "number", role: "columnheader" }, heading);
  });
  const colourBy = (heat: TableColumn) => {
    headings.forEach((heading, index) => {
      heading.classList.toggle("chosen", columns[index] === heat);
    });
    fill(rows, ...source.map((_, index) => line(state, columns, heat, index)));
  };
  const plain = (title: string, kind = "") =>
    el("span", { class: kind, role: "columnheader" }, title);
  grid.append(
    el(
      "div",
      { class: "line head", role: "row" },
      plain(""),
      plain("Statement"),
      plain("Share", "number"),
      ...headings,
    ),
    rows,
  );
  colourBy(columns.find(({ key }) => key === table.sortedBy) ?? columns[0]);
  const note =
    "Sums over the recorded steps. A loop's line is the time to fetch its next item. Click a heading to colour by it, or a line to find it in the timeline.";
  const remark = el("div", "remark");
  const explain = () => fill(remark, ...notNarrowed(state));
  state.on(["sums"], explain);
  explain();
  return el("div", "panel short", remark, grid, el("div", "footer muted", note));
}
