// The overview's sections about the whole cell.
import { barRow, piece, section } from "../bars";
import { NONE } from "../content";
import { type Child, el } from "../dom";
import { duration } from "../format";
import { legendItem } from "../memory/panel";
import type { State } from "../state";
import type { Tooltip } from "../tooltip";
import type { CellContent } from "./content";
import { CourseChart } from "./course";

export function account(state: State, { account, wallUs }: CellContent): Child {
  const words = account.map(
    ({ label, us, share }) => `${label} ${duration(us * 1000)}${share && ` (${share})`}`,
  );
  return section(
    `Where the whole ${state.content.subject}'s time went`,
    "Each instant is counted once, so the parts add up to the whole. Any under half a percent is left out.",
    el(
      "div",
      "bar account",
      ...account.map(({ us, colour }, at) => piece(us / wallUs, colour, words[at])),
    ),
    el(
      "div",
      "legend",
      ...account.map(({ colour, help }, at) => legendItem(colour, words[at], help)),
    ),
  );
}

export function costliestLines(state: State, { topLines }: CellContent): Child {
  const bars = topLines.map(({ site, place, source, us, share, note }) =>
    barRow(
      [
        el("span", "muted", `${place} `),
        note && el("span", "tag", note),
        el("code", { "data-help": source }, source),
      ],
      `${duration(us * 1000)} (${share})`,
      [piece(us / topLines[0].us, "#ee8866", source)],
      () => state.showSite(site),
    ),
  );
  return (
    bars.length > 0 &&
    section(
      `Your lines with the most time in the whole ${state.content.subject}`,
      "Each with the libraries that it calls, and without your other lines.",
      el("div", "bars sources", ...bars),
    )
  );
}

export function overTime(state: State, cell: CellContent, tooltip: Tooltip): Child {
  const { steps, tracks, colours, paceNs, topNs, parts, partOfColumn } = cell.course;
  const { subject } = state.content;
  const hasSteps = steps.number.length > 0;
  if (!hasSteps && !tracks.length) return null;
  const outside = [...new Set(partOfColumn)]
    .filter((part) => part !== NONE && parts[part].colour !== colours.step)
    .sort((a, b) => a - b)
    .map((part) => legendItem(`${parts[part].colour}50`, parts[part].label, parts[part].help));
  const legend = [
    legendItem(colours.step, "Step", "As wide as it lasted. Short neighbours share a bar."),
    steps.dataNs.some((ns) => ns > topNs / 100) &&
      legendItem(colours.data, "Its wait for data", "The part of a step spent on its batch."),
    steps.hasStall.includes(1) &&
      legendItem(colours.stall, "Stalled step", "It did more than the others, or took far longer."),
    steps.isRecorded.includes(1) &&
      legendItem(colours.recorded, "Recorded", "The profiler ran in these, and slowed them."),
    paceNs !== null &&
      paceNs <= topNs &&
      el("span", "key", el("i", "dashes"), `Mean ${duration(paceNs)}`),
    ...outside,
  ];
  return section(
    hasSteps ? `Every step of the ${subject}, over time` : `The whole ${subject} over time`,
    "The axis leaves out the pauses for profiling. Click a moment to see the line that was running.",
    new CourseChart(state, cell, tooltip).surface.canvas,
    hasSteps && el("div", "legend", ...legend),
  );
}
