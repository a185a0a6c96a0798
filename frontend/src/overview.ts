import { type Finding, NONE, type Span } from "./content";
import { button, type Child, el, Surface } from "./dom";
import { duration, percent } from "./format";
import { MemoryChart } from "./memory/chart";
import { legendItem } from "./memory/panel";
import type { State } from "./state";
import { TableModel } from "./table/model";
import { spanOfStep } from "./timeline/axis";
import { laneTitle } from "./timeline/lanes";
import { tellingRows } from "./timeline/minimap";
import { highlightWhere } from "./timeline/search";
import { type Strip, StripPainter } from "./timeline/strips";

const MOST_STEPS = 7;
const MOST_OPERATORS = 7;
const MOST_LINES = 3;

const sum = (values: ArrayLike<number>) => Array.from(values).reduce((a, b) => a + b, 0);

function section(title: string, help: string, ...children: Child[]): HTMLElement {
  return el("section", {}, el("h3", {}, el("span", { "data-help": help }, title)), ...children);
}

function barRow(label: string, value: string, pieces: HTMLElement[], act: () => void): HTMLElement {
  const row = el(
    "button",
    { type: "button", class: "bar-row" },
    el("span", {}, label),
    el("span", "bar", ...pieces),
    el("span", "number", value),
  );
  row.addEventListener("click", act);
  return row;
}

function piece(share: number, colour: string, help: string): HTMLElement {
  const made = el("i", { "data-help": help });
  made.style.width = `${share * 100}%`;
  made.style.background = colour;
  return made;
}

function breakdown(state: State): Child {
  const { parts, durationUs, number, areReal } = state.content.steps;
  if (!durationUs.length) return null;
  const steps = [...durationUs.keys()].slice(0, MOST_STEPS);
  const longest = Math.max(...steps.map((step) => durationUs[step])) || 1;
  const unsplit = [{ label: "Host time", colour: "#8c939c", us: durationUs }];
  const rows = steps.map((step) => {
    const pieces = (parts.length ? parts : unsplit).map(({ label, colour, us }) =>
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
          `${part.label} ${percent(sum(part.us) / sum(durationUs))}`,
          part.help,
        ),
      ),
      more > 0 &&
        el("span", "muted", `The shares include ${more} more step${more > 1 ? "s" : ""}.`),
    ),
  );
}

const overSteps = ({ content: { steps } }: State) =>
  steps.number.length > 1 ? ", all steps together" : "";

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
      state.showTab("Timeline");
    });
  });
  const measure = `${sortedBy.title.toLowerCase().replace(" time", "")} time`;
  return section(
    `Top ${table.id} by ${measure}${overSteps(state)}`,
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

function showEvidence(state: State, { slice_name: name, span_ns: span }: Finding): void {
  const { strings, sorts } = state.content;
  state.showTab("Timeline");
  state.setHighlight(
    name ? highlightWhere(state, name, (sort) => strings[sorts.name[sort]] === name) : null,
  );
  state.frame(span ?? [0, state.content.spanNs], 0.5);
  if (span && !name) state.setRange(span);
}

function withCode(text: string): Child[] {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

function findings(state: State): Child {
  const cards = state.content.findings.map((finding) =>
    el(
      "div",
      `finding ${finding.severity}`,
      el(
        "div",
        "heading",
        el("span", "severity", finding.severity),
        el("b", {}, finding.title),
        (finding.span_ns || finding.slice_name) &&
          button(
            "Show",
            "Go to the evidence in the timeline",
            () => showEvidence(state, finding),
            "link",
          ),
        el("span", "spacer"),
        el("code", "muted", finding.id),
      ),
      el("div", {}, ...withCode(finding.evidence)),
      el("div", "muted", "→ ", ...withCode(finding.fix)),
    ),
  );
  return cards.length > 0 && el("div", "findings", ...cards);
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

export function overviewPanel(state: State): HTMLElement {
  const { memory, otherTraces } = state.content;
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
    el("div", "pair", breakdown(state), topRows(state)),
    findings(state),
    topLines(state),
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
