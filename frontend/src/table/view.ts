// A sortable tree table. Only the rows in sight exist in the page.
import { NONE, type Part, type TableColumn, type TableContent } from "../content";
import { button, type Child, clamp, el, fill } from "../dom";
import { count, counted, isText, UNKNOWN } from "../format";
import { hasModifier } from "../keys";
import { sumPieces } from "../pieces";
import { clearButton, notNarrowed, rangeWords } from "../range";
import type { State } from "../state";
import { highlightWhere, showHighlighted } from "../timeline/search";
import { downloadCsv } from "./csv";
import { TableModel } from "./model";
import { fitting, leastPx, tracks } from "./widths";

const ROW_PX = 24;
const ROWS_IN_SIGHT = 30;

export interface TableOptions {
  /** Without its toolbar and footer. */
  bare?: boolean;
  flat?: boolean;
  /** A click on a kind or a phase narrows it. */
  followsPart?: boolean;
  /** The heaviest branch starts open. */
  unfolded?: boolean;
  /** The label of a switch between the flat list and the tree. */
  grouping?: string;
  /** What the rows in a range are, if not just what starts in it. */
  inRange?: string;
  note?: string;
}

export class TableView {
  readonly element: HTMLElement;
  private readonly model: TableModel;
  private readonly head = el("div", { class: "row head", role: "row" });
  private readonly body = el("div", { class: "rows", role: "rowgroup" });
  private readonly grid = el(
    "div",
    { class: "grid", role: "treegrid", tabindex: "0" },
    this.head,
    this.body,
  );
  private readonly status = el("span", "muted");
  private readonly remark = el("div", "remark");
  private readonly footer = el("div", "footer");
  private columns: TableColumn[] = [];
  private rows: number[] = [];
  private chosen = NONE;
  private largest = 0;

  constructor(
    private readonly state: State,
    private readonly table: TableContent,
    private readonly options: TableOptions,
  ) {
    this.model = new TableModel(state.content, table);
    this.model.isFlat = options.flat ?? false;
    if (options.unfolded) this.model.unfoldHeaviest();
    this.grid.setAttribute("aria-label", table.columns[0].title);
    this.grid.addEventListener("scroll", () => this.renderRows());
    this.grid.addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => this.render()).observe(this.grid);
    this.element = options.bare
      ? this.grid
      : el("div", "panel", this.toolbar(), this.remark, this.grid, this.footer);
    if (!options.bare) state.on(["sums"], () => this.restrict());
    state.on(["highlight"], () => {
      if (state.highlight || this.chosen === NONE) return;
      this.chosen = NONE;
      this.render();
    });
    this.restrict();
  }

  private restrict(): void {
    const { part, model, state, table } = this;
    if (part) model.restrictTo(part.sums, part.rows);
    else if (table.followsRange) model.restrictTo(state.rangeSums);
    else if (table.pieces)
      model.take(state.range && sumPieces(table.pieces, table.parent.length, state.range));
    this.startOver();
  }

  /** For other rows, or another order. */
  private startOver(): void {
    this.grid.scrollTop = 0;
    this.refresh();
  }

  private get part(): Part | null {
    return this.options.followsPart ? this.state.part : null;
  }

  private toolbar(): HTMLElement {
    const filter = el("input", {
      type: "search",
      placeholder: "Filter by name, shape or type",
      "aria-label": "Filter",
    });
    filter.addEventListener("input", () => {
      this.model.query = filter.value;
      this.startOver();
    });
    const grouped = el("input", { type: "checkbox" });
    grouped.checked = !this.model.isFlat;
    grouped.addEventListener("change", () => {
      this.model.isFlat = !grouped.checked;
      this.startOver();
    });
    return el(
      "div",
      "toolbar",
      filter,
      this.options.grouping && el("label", {}, grouped, this.options.grouping),
      this.status,
      el("span", "spacer"),
      button("CSV", "Download these rows", () => downloadCsv(this.state.content, this.model)),
    );
  }

  private refresh(): void {
    const { model } = this;
    this.rows = model.visibleRows();
    const values = model.values(model.sortedBy);
    this.largest = isText(model.sortedBy.format)
      ? 0
      : this.rows.reduce((most, row) => Math.max(most, values[row] || 0), 0);
    this.body.style.height = `${this.rows.length * ROW_PX}px`;
    this.grid.setAttribute("aria-rowcount", `${this.rows.length + 1}`);
    fill(this.status, counted(this.rows.length, "row"));
    fill(this.remark, ...this.narrowing());
    this.render();
  }

  private narrowing(): Child[] {
    const { state, table, part } = this;
    if (part) return [`Only ${part.label}. `, clearButton(state)];
    if (!state.range) return [];
    if (!table.followsRange && !table.pieces) return notNarrowed(state);
    const isExact = table.pieces || state.sumsAreExact;
    const remark = isExact ? (this.options.inRange ?? "") : ", without the shortest events";
    return [`Only ${rangeWords(state)}${remark}. `, clearButton(state)];
  }

  private render(): void {
    this.renderHead();
    this.renderRows();
    this.renderFooter();
  }

  private renderHead(): void {
    const { model, grid } = this;
    const columns = fitting(this.table.columns, model.sortedBy, grid.clientWidth || Infinity);
    if (columns.map(({ key }) => key).join() !== this.columns.map(({ key }) => key).join()) {
      this.columns = columns;
      grid.style.setProperty("--columns", tracks(columns));
      grid.style.setProperty("--least", `${leastPx(columns)}px`);
      fill(this.head, ...columns.map((column) => this.renderHeading(column)));
    }
    columns.forEach((column, index) => {
      const direction = model.isDescending ? "descending" : "ascending";
      this.head.children[index].setAttribute(
        "aria-sort",
        column === model.sortedBy ? direction : "none",
      );
    });
  }

  private renderHeading(column: TableColumn): HTMLElement {
    const { model } = this;
    const sort = button(column.title, column.help, () => {
      model.isDescending = model.sortedBy === column ? !model.isDescending : !isText(column.format);
      model.sortedBy = column;
      this.startOver();
    });
    return el("div", { role: "columnheader", class: isText(column.format) ? "" : "number" }, sort);
  }

  private renderRows(): void {
    const first = clamp(Math.floor(this.grid.scrollTop / ROW_PX) - 2, 0, this.rows.length);
    this.body.style.paddingTop = `${first * ROW_PX}px`;
    const rows = this.rows
      .slice(first, first + ROWS_IN_SIGHT)
      .map((row, index) => this.renderRow(row, first + index));
    fill(this.body, ...rows, !this.rows.length && el("div", "empty", "No row matches."));
  }

  private renderRow(row: number, place: number): HTMLElement {
    const { model } = this;
    const cells = this.columns.map((column) => this.renderCell(column, row));
    const type = this.table.columns.find(({ key }) => key === "type");
    if (type && type.values[row] !== NONE)
      cells[0].append(el("span", "muted", ` ${model.text(type, row)}`));
    const made = el(
      "div",
      { class: "row", role: "row", "aria-selected": `${row === this.chosen}` },
      ...cells,
    );
    made.setAttribute("aria-rowindex", `${place + 2}`);
    if (model.children[row].length)
      made.setAttribute("aria-expanded", `${this.table.parent[this.rows[place + 1]] === row}`);
    if (model.depth(row)) made.classList.add("inner");
    cells[0].style.marginLeft = `${model.depth(row) * 14}px`;
    made.addEventListener("click", () => this.choose(row, !model.expanded.has(row)));
    return made;
  }

  private renderCell(column: TableColumn, row: number): HTMLElement {
    const { model, state } = this;
    const value = model.values(column)[row];
    let text = model.text(column, row);
    if (text === UNKNOWN && column.sums) text = "not recorded";
    else if (text === UNKNOWN && model.children[row].length) {
      const hasVariants = column.key === "shapes" && this.table.id === "operators";
      text = hasVariants ? counted(model.children[row].length, "variant") : "";
    }
    const cell = el(
      "div",
      { role: "gridcell", class: isText(column.format) ? "" : "number" },
      text,
    );
    if (isText(column.format) ? value === NONE : Number.isNaN(value)) cell.classList.add("muted");
    else if (isText(column.format) && column.format !== "word")
      cell.dataset.help = (column.format === "name" ? state.content.strings[value] : text).slice(
        0,
        700,
      );
    if (column === model.sortedBy && this.largest)
      cell.style.setProperty("--share", `${(100 * (value || 0)) / this.largest}%`);
    return cell;
  }

  private renderFooter(): void {
    const { state, table, chosen } = this;
    if (chosen === NONE) {
      const leftOut = table.rowsLeftOut
        ? `The ${count(table.rowsLeftOut)} smallest rows are left out of this output. `
        : "";
      fill(this.footer, el("span", "muted", `${leftOut}${this.options.note ?? ""}`));
      return;
    }
    // Whatever is cut short in the row, or has no column.
    const facts = table.columns
      .filter((column) => column.format === "shapes" || !this.columns.includes(column))
      .map((column) => [column, this.model.text(column, chosen)] as const)
      .filter(([, text]) => text !== UNKNOWN)
      .map(([{ title, help }, text]) =>
        el("span", "fact", el("span", { "data-help": help }, title), text),
      );
    const name = el("code", {}, state.content.strings[table.columns[0].values[chosen]]);
    fill(
      this.footer,
      el("div", "facts", ...facts, name),
      button("Show in timeline", "Go to its longest call (Enter)", () => showHighlighted(state)),
    );
  }

  private choose(row: number, expand?: boolean): void {
    const { model, state, table } = this;
    this.chosen = row;
    if (expand) model.expanded.add(row);
    else if (expand === false) model.expanded.delete(row);
    if (table.rowOfSort.length) {
      const label = model.text(table.columns[0], row);
      state.setHighlight(
        highlightWhere(state, label, (sort) => model.isWithin(table.rowOfSort[sort], row)),
      );
    }
    this.refresh();
  }

  private onKey(event: KeyboardEvent): void {
    if (event.target !== this.grid || !this.rows.length || hasModifier(event)) return;
    const place = this.rows.indexOf(this.chosen);
    const moves: Record<string, number> = {
      ArrowUp: -1,
      ArrowDown: 1,
      PageUp: -15,
      PageDown: 15,
      Home: -Infinity,
      End: Infinity,
    };
    if (event.key in moves) {
      const next = clamp(place + moves[event.key], 0, this.rows.length - 1);
      const lowest = (next + 2) * ROW_PX - this.grid.clientHeight;
      this.grid.scrollTop = clamp(this.grid.scrollTop, lowest, next * ROW_PX);
      this.choose(this.rows[next]);
    } else if (place === NONE) return;
    else if (event.key === "ArrowRight" || event.key === "ArrowLeft")
      this.choose(this.chosen, event.key === "ArrowRight");
    else if (event.key === "Enter" && !this.options.bare) showHighlighted(this.state);
    else return;
    event.preventDefault();
  }
}
