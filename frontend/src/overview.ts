import { barRow, piece, section } from "./bars";
import type { CellContent } from "./cell/content";
import { account, costliestLines, overTime } from "./cell/sections";
import { NONE, type Span } from "./content";
import { type Child, el, Surface } from "./dom";
import { findingCards } from "./findings";
import { duration, percent } from "./format";
import { MemoryChart } from "./memory/chart";
import { legendItem } from "./memory/panel";
import type { Column } from "./payload";
import { ranks } from "./ranks";
import type { State } from "./state";
import { TableModel } from "./table/model";
import { spanOfStep } from "./timeline/axis";
import { laneTitle } from "./timeline/lanes";
import { tellingRows } from "./timeline/minimap";
import { highlightWhere, showHighlighted } from "./timeline/search";
import { type Strip, StripPainter } from "./timeline/strips";
import type { Tooltip } from "./tooltip";
import { kinds, phases, whatIf } from "./work";

const MOST_STEPS = 7;
const MOST_OPERATORS = 7;
const MOST_LINES = 3;

/** Of the steps whose parts are known. */
function shareOf(us: Column, durationUs: Column): number {
  const known = [...us.keys()].filter((step) => !Number.isNaN(us[step]));
  const sum = (values: Column) => known.reduce((total, step) => total + values[step], 0);
  return sum(us) / sum(durationUs);
}

function breakdown(state: State): Child {
  const { parts, durationUs, number, areReal } = state.content.steps;
  if (!durationUs.length) return null;
  const steps = [...durationUs.keys()].slice(0, MOST_STEPS);
  const longest = Math.max(...steps.map((step) => durationUs[step])) || 1;
  const unsplit = [{ label: "Device times unknown", colour: "#8c939c", us: durationUs }];
  const rows = steps.map((step) => {
    const isSplit = parts.some(({ us }) => !Number.isNaN(us[step]));
    const pieces = (isSplit ? parts : unsplit).map(({ label, colour, us }) =>
      piece(
        us[step] / longest,
        colour,
        `${label}: ${duration(us[step] * 1000)}, ${percent(us[step] / durationUs[step])}`,
      ),
    );
    return barRow(
      areReal ? `Step ${number[step]}` : "All",
      duration(durationUs[step] * 1000),
      pieces,
      () => {
        state.showTab("Timeline");
        state.frame(areReal ? spanOfStep(state, step) : [0, state.content.spanNs]);
      },
    );
  });
  const more = durationUs.length - steps.length;
  return section(
    areReal ? "Where each step's time goes" : "Where the time goes",
    "Each instant is counted once, so the parts add up to the whole.",
    el("div", "bars", ...rows),
    el(
      "div",
      "legend",
      ...parts.map((part) =>
        legendItem(
          part.colour,
          `${part.label} ${percent(shareOf(part.us, durationUs))}`,
          part.help,
        ),
      ),
      more > 0 &&
        el("span", "muted", `The shares include ${more} more step${more > 1 ? "s" : ""}.`),
    ),
  );
}

const overSteps = ({ content: { steps, cell } }: State) =>
  steps.number.length > 1 ? (cell ? ", these steps together" : ", in the whole recording") : "";

function topRows(state: State): Child {
  const table = state.content.tables.slice(0, 2).find((each) => each.parent.length);
  if (!table) return null;
  const model = new TableModel(state.content, table);
  const { sortedBy } = model;
  const rows = model.visibleRows().slice(0, MOST_OPERATORS);
  const colourOf = (row: number) => {
    const sort = table.rowOfSort.findIndex((each) => model.isWithin(each, row));
    return state.content.colours[sort === NONE ? 0 : state.content.sorts.colour[sort]];
  };
  const bars = rows.map((row) => {
    const name = model.text(table.columns[0], row);
    const share = sortedBy.values[row] / (sortedBy.values[rows[0]] || 1);
    return barRow(name, model.text(sortedBy, row), [piece(share, colourOf(row), name)], () => {
      state.setHighlight(
        highlightWhere(state, name, (sort) => model.isWithin(table.rowOfSort[sort], row)),
      );
      showHighlighted(state);
    });
  });
  const measure = `${sortedBy.title.toLowerCase().replace(" time", "")} time`;
  return section(
    `Top ${table.id === "kernels" ? "work" : table.id} by ${measure}${overSteps(state)}`,
    sortedBy.help,
    el("div", "bars named", ...bars),
  );
}

function topLines(state: State): Child {
  const { table, rowOfLine } = state.content.listing;
  if (table.parent.length < 2) return null;
  const model = new TableModel(state.content, table);
  const { sortedBy } = model;
  const rows = model.visibleRows().slice(0, MOST_LINES);
  const bars = rows.map((row) => {
    const label = `${rowOfLine.indexOf(row) + 1}: ${model.text(table.columns[0], row)}`;
    const share = sortedBy.values[row] / (sortedBy.values[rows[0]] || 1);
    return barRow(label, model.text(sortedBy, row), [piece(share, "#ee8866", label)], () =>
      state.showTab("Lines"),
    );
  });
  const title = `Top lines by ${sortedBy.title.toLowerCase()}${overSteps(state)}`;
  return section(title, sortedBy.help, el("div", "bars named", ...bars));
}

function opener(state: State, tab: string, canvas: HTMLElement): HTMLElement {
  const made = el(
    "button",
    { type: "button", class: "preview", "aria-label": `Open the ${tab.toLowerCase()} view` },
    canvas,
  );
  made.addEventListener("click", () => state.showTab(tab));
  return made;
}

function timelinePreview(state: State): Child {
  const { lanes, laneOfRow, spanNs } = state.content;
  const [strips, titles]: [Strip[], [string, number][]] = [[], []];
  let y = 0;
  for (const rows of tellingRows(state, 3, 4)) {
    titles.push([laneTitle(lanes[laneOfRow[rows[0]]]), y + 10]);
    y += 19;
    const height = rows.length > 1 ? 8 : 12;
    for (const row of rows) {
      strips.push({ row, y, height });
      y += height + 1;
    }
  }
  if (!strips.length) return null;
  const [painter, whole]: [StripPainter, Span] = [new StripPainter(state), [0, spanNs]];
  const surface = new Surface("Preview of the timeline", "", (context, { width }) => {
    painter.paint(context, state.overview, strips, whole, width);
    context.fillStyle = state.theme.muted;
    for (const [title, top] of titles) context.fillText(title, 6, top);
  });
  surface.canvas.style.height = `${y + 4}px`;
  state.on(["theme", "highlight"], () => surface.redraw());
  return opener(state, "Timeline", surface.canvas);
}

function aboutTheWork(state: State): Child[] {
  const together = state.content.steps.number.length > 1 ? ", these steps together" : "";
  const both = [kinds(state, overSteps(state)), phases(state, together)];
  return [both.some(Boolean) && el("div", "pair", ...both), whatIf(state)];
}

function wholeCell(state: State, cell: CellContent, tooltip: Tooltip): Child[] {
  const { firstFinding: first, window } = cell;
  const others = [...state.content.findings.keys()].filter((index) => index !== first);
  return [
    el("div", "pair", account(state, cell), costliestLines(state, cell)),
    first !== null &&
      section(
        "Change this first",
        "Of the most urgent findings, the one that would save the most.",
        findingCards(state, [first]),
      ),
    overTime(state, cell, tooltip),
    others.length > 0 &&
      section(first === null ? "Findings" : "Other findings", "", findingCards(state, others)),
    window && el("div", "window heading", el("b", {}, window.title), window.verdict),
    window && el("div", "pair", breakdown(state), topRows(state)),
    ...(window ? aboutTheWork(state) : []),
  ];
}

export function overviewPanel(state: State, tooltip: Tooltip): HTMLElement {
  const { cell, findings, memory, otherTraces } = state.content;
  const previews = [
    timelinePreview(state),
    ...memory
      .slice(0, 1)
      .map((curve) =>
        opener(state, "Memory", new MemoryChart(state, curve, "preview").surface.canvas),
      ),
  ];
  return el(
    "div",
    "panel overview",
    ranks(state),
    ...(cell
      ? wholeCell(state, cell, tooltip)
      : [
          el("div", "pair", breakdown(state), topRows(state)),
          findingCards(state, [...findings.keys()]),
          ...aboutTheWork(state),
          topLines(state),
        ]),
    previews.some(Boolean) &&
      section("Timeline and memory", "Click either to explore it.", ...previews),
    otherTraces.length > 0 &&
      section(
        "Older traces in this folder",
        "The newest is shown. Open another by its path.",
        ...otherTraces.map((path) => el("div", {}, el("code", {}, path))),
      ),
  );
}
