// The Lines tab of a run with a ledger: the user's functions, opening from the lines that call them.
import { NONE, type TableColumn } from "../content";
import { button, type Child, el, fill } from "../dom";
import { counted, duration, formatted, percent } from "../format";
import { hasModifier } from "../keys";
import { heatColour } from "../listing";
import type { Column } from "../payload";
import { sumPieces } from "../pieces";
import { clearButton, notNarrowed, rangeWords } from "../range";
import type { State } from "../state";
import type { CellContent, TreeContent } from "./content";
import { CallTree, placeOf, type Row } from "./tree";

const DEEPEST_INDENT = 8;

function tags(tree: TreeContent, site: number): Child[] {
  const tag = (text: string, help: string) => el("span", { class: "tag", "data-help": help }, text);
  return [
    tree.onlyWaits[site] > 0 &&
      tag(
        "waits for the device",
        "In the recorded steps, it only waited for work that earlier lines had launched.",
      ),
    tree.estimatedNs[site] > 0 &&
      tag(
        "estimated",
        `${duration(tree.estimatedNs[site])} of its time is an estimate. It is in or just after a very fast loop, whose lines were timed only part of the time.`,
      ),
  ];
}

function head(state: State, cell: CellContent, choose: (by: TableColumn) => void): HTMLElement {
  const { ofCell, ofWindow } = cell.tree;
  const { subject, steps, linePieces } = state.content;
  const whole = steps.areReal ? "Recorded steps" : "Recording";
  const window = state.range && linePieces ? `In ${rangeWords(state)}` : whole;
  const title = (text: string, kind = "") =>
    el("span", { class: kind, role: "columnheader" }, text);
  const scope = (text: string, columns: number) => {
    const made = title(text, "scope");
    made.style.gridColumn = `span ${columns}`;
    return columns > 0 && made;
  };
  const headings = [...ofCell, ...ofWindow].map((column) => {
    const made = button(column.title, column.help, () => choose(column));
    return el("span", { class: "number", role: "columnheader", "data-key": column.key }, made);
  });
  const line = (...cells: Child[]) => el("div", { class: "line", role: "row" }, ...cells);
  return el(
    "div",
    "head",
    line(title(""), scope(`Whole ${subject}`, 3), scope(window, ofWindow.length)),
    line(title("Line"), title("Share", "number"), ...headings),
  );
}

function details(state: State, cell: CellContent, tree: CallTree): Child[] {
  const { site, overview } = state;
  const { selfNs, idleNs, leftOut, followsFunctions } = cell.tree;
  const notes = [
    "Click a line to open the functions that it calls, or a heading to colour by it.",
    leftOut > 0 && ` The cheapest ${counted(leftOut, "line")} are left out; source() has them.`,
    !followsFunctions && " Another tool was tracing, so lines inside functions were not timed.",
  ];
  if (site === NONE) return [el("span", "muted", ...notes)];
  let longest = NONE;
  overview.site.forEach((each, slice) => {
    const isLonger = overview.durationNs[slice] > (overview.durationNs[longest] ?? 0);
    if (isLonger && tree.isWithin(each, site)) longest = slice;
  });
  const idle =
    idleNs[site] > selfNs[site] / 10 ? `, ${duration(idleNs[site])} of it asleep or waiting` : "";
  const own = `${duration(selfNs[site])} without your other lines${idle}`;
  return [
    el(
      "div",
      {},
      el("div", {}, `On ${placeOf(cell.tree, site)}: ${own}.`),
      el("div", "muted", ...notes),
    ),
    longest !== NONE &&
      button(
        "Show in timeline",
        "Go to the longest operator or kernel that it caused in the recorded steps",
        () => {
          state.showTab("Timeline");
          state.reveal(overview.id[longest]);
        },
        "link",
      ),
  ];
}

/** The figures about the recorded steps, redone for the selected range. */
function inRange(state: State, { tree }: CellContent): Map<TableColumn, Column> {
  const { linePieces } = state.content;
  if (!state.range || !linePieces) return new Map();
  const sums = sumPieces(linePieces, tree.caller.length, state.range);
  return new Map(
    tree.ofWindow.map((column) => {
      const own = sums[column.key];
      for (let site = own.length - 1; site >= 0; site--)
        if (tree.caller[site] !== NONE) own[tree.caller[site]] += own[site];
      return [column, own.map((sum, site) => sum + 0 * column.values[site])]; // Unknown stays so.
    }),
  );
}

export function functionsPanel(state: State, cell: CellContent): HTMLElement {
  const tree = new CallTree(cell.tree);
  const columns = [...cell.tree.ofCell, ...cell.tree.ofWindow];
  const [rows, footer] = [el("div", { role: "rowgroup" }), el("div", "footer")];
  const [remark, heading] = [el("div", "remark"), el("div", "heads")];
  let heat = columns[0];
  let redone = new Map<TableColumn, Column>();
  const valuesOf = (column: TableColumn) => redone.get(column) ?? column.values;

  const choose = (site: number) => {
    if (!tree.open.delete(site)) tree.open.add(site);
    state.site = site;
    draw()?.focus({ preventScroll: true });
  };
  const rowOf = (row: Row, hottest: number): HTMLElement => {
    const code = el("div", { class: "code", role: "cell" });
    code.style.setProperty("--depth", `${Math.min(row.depth, DEEPEST_INDENT)}`);
    const made = el("div", { class: `line ${row.kind}`, role: "row" }, code);
    if (row.kind === "gap") fill(code, el("span", "number muted", "⋯"));
    if (row.kind === "function")
      fill(code, el("b", {}, row.shown.name), el("span", "muted", row.shown.file ?? "this cell"));
    if (row.kind !== "line") return made;
    const { site, line, text } = row;
    const source = el("code", site === NONE ? "muted" : "", text);
    fill(code, el("span", "number muted", `${line}`), el("i", "fold"), el("span", {}, source));
    if (site === NONE) return made;
    source.after(...tags(cell.tree, site).filter((each) => each instanceof Node));
    made.append(
      ...[
        percent(columns[0].values[site] / cell.ownUs),
        ...columns.map((each) => formatted(state.content, each.format, valuesOf(each)[site])),
      ].map((figure) => el("span", { class: "number", role: "cell" }, figure)),
    );
    made.style.background = heatColour(valuesOf(heat)[site] / hottest);
    made.tabIndex = 0;
    made.setAttribute("aria-current", `${site === state.site}`);
    if (tree.calledBy(site).length) made.setAttribute("aria-expanded", `${tree.open.has(site)}`);
    made.addEventListener("click", () => choose(site));
    made.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !hasModifier(event)) choose(site);
    });
    return made;
  };
  /** Returns the chosen line's row. */
  const draw = () => {
    const hottest = Math.max(...Array.from(valuesOf(heat), (each) => each || 0));
    fill(rows, ...tree.rows().map((row) => rowOf(row, hottest)));
    fill(footer, ...details(state, cell, tree));
    for (const each of grid.querySelectorAll<HTMLElement>("[data-key]"))
      each.classList.toggle("chosen", each.dataset.key === heat.key);
    return rows.querySelector<HTMLElement>("[aria-current=true]");
  };
  const showChosen = () => {
    tree.openTo(state.site);
    const row = draw();
    // Not scrollIntoView, which would move the notebook too.
    requestAnimationFrame(() => {
      if (row) grid.scrollTop = row.offsetTop - grid.clientHeight / 2;
    });
  };

  const followRange = () => {
    redone = inRange(state, cell);
    heat = redone.keys().next().value ?? columns[0];
    fill(remark, ...(state.content.linePieces ? [] : notNarrowed(state)));
    if (redone.size)
      fill(
        remark,
        `The colours and the last columns are for ${rangeWords(state)}. `,
        clearButton(state),
      );
    fill(
      heading,
      head(state, cell, (column) => {
        heat = column;
        draw();
      }),
    );
    draw();
  };

  const grid = el(
    "div",
    { class: "listing calls", role: "table", "aria-label": "Your lines" },
    heading,
    rows,
  );
  grid.style.setProperty("--figures", `${columns.length}`);
  if (state.site === NONE) state.site = tree.hottest();
  state.on(["site"], showChosen);
  state.on(["sums"], followRange);
  followRange();
  showChosen();
  return el("div", "panel short", remark, grid, footer);
}
