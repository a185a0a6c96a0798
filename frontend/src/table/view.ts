// A sortable tree table. Only the rows in sight exist in the page.
import { type Format, NONE, type Part, type TableColumn, type TableContent } from "../content";
import { button, clamp, el, fill } from "../dom";
import { count, counted, duration, isText, UNKNOWN } from "../format";
import type { State } from "../state";
import { highlightWhere } from "../timeline/search";
import { downloadCsv } from "./csv";
import { TableModel } from "./model";

const ROW_PX = 24;
const ROWS_IN_SIGHT = 30;
const NOTEBOOK_PX = 960;
const WIDTHS: Record<Format, [least: number, share: number]> = {
  name: [150, 1],
  shapes: [215, 1.6],
  dtypes: [80, 0],
  word: [108, 0],
  count: [62, 0],
  time: [100, 0],
  size: [100, 0],
  rate: [100, 0],
  percent: [96, 0],
};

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
  private readonly footer = el("div", "footer");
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
    const widths = table.columns.map((column, index) =>
      index
        ? ["grid", "block"].includes(column.key)
          ? [84, 0]
          : WIDTHS[column.format]
        : [column.title === "Kernel" ? 260 : 200, 2],
    );
    // Text gives way if all columns then fit a notebook, and in a narrow frame, for the first figures.
    const tight = widths.map(([least, share]) => (share ? least * 0.68 : least));
    const canFit = tight.reduce((a, b) => a + b) <= NOTEBOOK_PX;
    const narrowest = widths.map(([least, share], index) =>
      share && !canFit ? `min(${least}px,${least / 8}cqw)` : `${tight[index]}px`,
    );
    const tracks = widths.map(([, share], index) =>
      share ? `minmax(${narrowest[index]},${share}fr)` : narrowest[index],
    );
    this.grid.style.setProperty("--columns", tracks.join(" "));
    this.grid.style.setProperty("--least", `calc(${narrowest.join(" + ")})`);
    this.grid.setAttribute("aria-label", table.columns[0].title);
    this.grid.addEventListener("scroll", () => this.renderRows());
    this.grid.addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => this.renderRows()).observe(this.grid);
    this.element = options.bare
      ? this.grid
      : el("div", "panel", this.toolbar(), this.grid, this.footer);
    if (table.followsRange) state.on(["sums"], () => this.restrict());
    this.restrict();
  }

  private restrict(): void {
    const { part } = this;
    if (part) this.model.restrictTo(part.sums, part.rows);
    else this.model.restrictTo(this.table.followsRange ? this.state.rangeSums : null);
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
      this.refresh();
    });
    const grouped = el("input", { type: "checkbox" });
    grouped.addEventListener("change", () => {
      this.model.isFlat = !grouped.checked;
      this.refresh();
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
    const { model, state } = this;
    this.rows = model.visibleRows();
    const values = model.values(model.sortedBy);
    this.largest = isText(model.sortedBy.format)
      ? 0
      : this.rows.reduce((most, row) => Math.max(most, values[row] || 0), 0);
    this.body.style.height = `${this.rows.length * ROW_PX}px`;
    this.grid.setAttribute("aria-rowcount", `${this.rows.length + 1}`);
    const range = this.table.followsRange && state.rangeSums && state.range;
    fill(
      this.status,
      counted(this.rows.length, "row"),
      range &&
        ` in the selected ${duration(range[1] - range[0])}${state.sumsAreExact ? "" : ", without the slices left out"} `,
      this.part && `, only ${this.part.label} `,
      (range || this.part) &&
        button("Clear", "Show the whole recording again", () => state.setRange(null), "link"),
    );
    this.renderHead();
    this.renderRows();
    this.renderFooter();
  }

  private renderHead(): void {
    const { model } = this;
    if (!this.head.childElementCount) {
      for (const column of this.table.columns) {
        const sort = button(column.title, column.help, () => {
          model.isDescending =
            model.sortedBy === column ? !model.isDescending : !isText(column.format);
          model.sortedBy = column;
          this.refresh();
        });
        this.head.append(
          el("div", { role: "columnheader", class: isText(column.format) ? "" : "number" }, sort),
        );
      }
    }
    this.table.columns.forEach((column, index) => {
      const direction = model.isDescending ? "descending" : "ascending";
      this.head.children[index].setAttribute(
        "aria-sort",
        column === model.sortedBy ? direction : "none",
      );
    });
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
    const cells = this.table.columns.map((column) => this.renderCell(column, row));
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
      text = column.key === "shapes" ? counted(model.children[row].length, "variant") : "";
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
    const inputs = table.columns
      .filter(({ key, values }) => ["shapes", "dtypes"].includes(key) && values[chosen] !== NONE)
      .map((column) => this.model.text(column, chosen))
      .filter((text) => text !== UNKNOWN);
    fill(
      this.footer,
      el(
        "code",
        {},
        inputs.map((text) => `${text} · `).join(""),
        state.content.strings[table.columns[0].values[chosen]],
      ),
      button("Show in timeline", "Its slices are highlighted there (Enter)", () =>
        state.showTab("Timeline"),
      ),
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
    if (event.target !== this.grid || !this.rows.length) return;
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
    else if (event.key === "Enter" && !this.options.bare) this.state.showTab("Timeline");
    else return;
    event.preventDefault();
  }
}
