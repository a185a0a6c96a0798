// Words about the slice under the pointer, the selected slice, and the selected range.
import { rowOf } from "../block";
import { placeOf, sourceOf } from "../cell/tree";
import { NONE, type Sums } from "../content";
import { button, type Child, el, fill, swatch } from "../dom";
import { count, counted, duration, formatted, instant, size } from "../format";
import type { State } from "../state";
import { laneTitle } from "./lanes";

const KIND_WORDS: Record<string, string> = {
  runtime: "call to the device's driver",
  python: "Python call",
  device_other: "device event",
  other: "event",
};

function inputsOf(state: State, sort: number): string {
  const { content } = state;
  if (content.sorts.shapes[sort] === NONE) return "";
  const types = formatted(content, "dtypes", content.sorts.dtypes[sort]);
  return (
    formatted(content, "shapes", content.sorts.shapes[sort]) +
    (types.length > 1 ? ` (${types})` : "")
  );
}

export function hoverText(state: State, slice: number): Child[] {
  const { block, content } = state;
  const sort = block.sort[slice];
  const owner = content.strings[content.sorts.owner[sort]];
  return [
    el("b", {}, state.nameOf(sort)),
    el("div", {}, lengthOf(state, slice), owner && ` · ${owner}`),
    el("div", "muted", inputsOf(state, sort)),
  ];
}

function fact(label: string, help: string, ...value: Child[]): Child {
  return (
    value.some(Boolean) && el("div", "fact", el("span", { "data-help": help }, label), ...value)
  );
}

function lineBehind(state: State, slice: number): Child {
  const [tree, site] = [state.content.cell?.tree, state.block.site[slice]];
  if (!tree || site === NONE) return null;
  return fact(
    "From",
    "The innermost line of yours that was running when it was called or launched.",
    button(placeOf(tree, site), "Go to the line", () => state.showSite(site), "link"),
    " ",
    el("code", {}, sourceOf(tree, site)),
  );
}

function sliceDetails(state: State): Child[] {
  const { block, content, selected: i } = state;
  const { sorts, strings } = content;
  const [sort, kind] = [block.sort[i], state.kindOf(block.sort[i])];
  const lane = content.lanes[content.laneOfRow[rowOf(block, i)]];
  const onHost = ["thread", "python"].includes(lane.role);
  const linkTo = (other: number) =>
    other !== NONE &&
    button(
      state.nameOf(block.sort[other]),
      "Go to it",
      () => state.reveal(block.id[other]),
      "link",
    );
  const launched = state.arrows
    .filter(([, to]) => to !== i && block.launch[to] !== NONE)
    .map(([, to]) => to)
    .sort((a, b) => block.durationNs[b] - block.durationNs[a]);
  const backward = state.arrows.find(
    ([from, to]) => block.forward[to] === from && to !== i && block.startNs[to] > block.endNs[i],
  );
  const step =
    content.steps.areReal && block.step[i] !== NONE
      ? ` · step ${content.steps.number[block.step[i]]}`
      : "";
  const measured = sorts.isUntimed[sort]
    ? "unknown"
    : block.deviceNs[i] > 0 && duration(block.deviceNs[i]);
  const deviceTime = content.deviceUnknown ? "not recorded" : measured;
  const isTimed = onHost || !sorts.isUntimed[sort];
  const delayNs =
    block.launch[i] === NONE ? NONE : Math.max(0, block.startNs[i] - block.endNs[block.launch[i]]);
  const owner = sorts.owner[sort];
  const isNamedOwner = owner === NONE || owner === sorts.name[block.sort[block.operator[i]]];
  const fullName = strings[sorts.name[sort]];
  return [
    el(
      "div",
      "heading",
      swatch(content.colours[sorts.colour[sort]]),
      el("b", {}, state.nameOf(sort)),
      el("span", "muted", `${KIND_WORDS[kind] ?? kind} · ${laneTitle(lane)}${step}`),
    ),
    el(
      "div",
      "facts",
      fact("Duration", "From its start to its end.", lengthOf(state, i)),
      onHost &&
        fact("Self", "Without what it calls.", duration(block.durationNs[i] - block.childrenNs[i])),
      onHost && fact("Device", "The device work that it and its callees launched.", deviceTime),
      isTimed && fact("Start", "From the start of the recording.", instant(block.startNs[i], 1000)),
      fact("Inputs", "The operator's tensor inputs.", inputsOf(state, sort)),
      fact(
        "Launched by",
        "The innermost operator around the launch.",
        linkTo(block.operator[i]),
        !isNamedOwner && ` ${strings[sorts.owner[sort]]}`,
      ),
      fact(
        "Launch delay",
        "From the launch to the start on the device.",
        isTimed && delayNs !== NONE && duration(delayNs),
      ),
      fact(
        "Launches",
        "The longest piece of device work that it caused.",
        linkTo(launched[0] ?? NONE),
        launched.length > 1 && " and more",
      ),
      lineBehind(state, i),
      fact("Forward", "The operator whose gradient this computes.", linkTo(block.forward[i])),
      fact("Backward", "Where its gradient is computed.", linkTo(backward?.[1] ?? NONE)),
      fact("Size", "The bytes moved.", block.sizeBytes[i] !== NONE && size(block.sizeBytes[i])),
      fact(
        "Notes",
        "Occupancy is calculated from the launch, not measured.",
        strings[sorts.note[sort]],
      ),
    ),
    fullName !== state.nameOf(sort) && el("code", "full-name", fullName),
  ];
}

function ranking(
  state: State,
  sums: Sums,
  kind: string,
  time: "self_ns" | "total_ns",
  what: string,
): Child {
  const byName = new Map<string, number>();
  let calls = 0;
  sums.calls.forEach((sortCalls, sort) => {
    if (!sortCalls || state.kindOf(sort) !== kind) return;
    calls += sortCalls;
    byName.set(state.nameOf(sort), (byName.get(state.nameOf(sort)) ?? 0) + sums[time][sort]);
  });
  const top = [...byName].sort((a, b) => b[1] - a[1]);
  const totalNs = top.reduce((sum, [, ns]) => sum + ns, 0);
  return (
    calls > 0 &&
    el(
      "div",
      "ranking",
      el("b", {}, `${counted(calls, kind)}, ${duration(totalNs)} ${what}`),
      ...top.slice(0, 3).map(([name, ns]) => el("div", {}, el("span", {}, name), duration(ns))),
    )
  );
}

function rangeDetails(state: State, [startNs, endNs]: number[]): Child[] {
  const sums = state.rangeSums;
  const rankings = sums
    ? [
        ranking(state, sums, "operator", "self_ns", "of self time"),
        ranking(state, sums, "kernel", "total_ns", "on the device"),
      ]
    : [];
  const note = state.sumsAreExact
    ? "The tables now show only what starts in it."
    : "The shortest events are left out of this output, and are not counted.";
  return [
    el(
      "div",
      "heading",
      el("b", {}, `Range of ${duration(endNs - startNs)}`),
      el("span", "muted", note),
      button("Clear", "Select no range (Esc)", () => state.setRange(null), "link"),
    ),
    el(
      "div",
      "rankings",
      ...rankings,
      sums && !rankings.some(Boolean) && "No operator or kernel starts in it.",
    ),
  ];
}

export function omissionNote(state: State): string {
  const { block, content, source, problem } = state;
  if (problem) return `More detail could not be fetched: ${problem}`;
  if (block.complete) return "";
  if (source) return "The shortest events appear as you zoom in.";
  const left = count(content.sliceCount - block.length);
  return `The ${left} shortest of ${count(content.sliceCount)} events are left out of this output. The tables are exact, and the live workbench below shows them all.`;
}

export function makeDetails(state: State): HTMLElement {
  const element = el("div", { class: "details", "aria-live": "polite" });
  let showsRange = false;
  const render = () => {
    if (state.range && (showsRange || state.selected === NONE))
      fill(element, ...rangeDetails(state, state.range));
    else if (state.selected !== NONE) fill(element, ...sliceDetails(state));
    else {
      fill(
        element,
        el(
          "div",
          "muted",
          "Click a bar for its details. Drag to pan; drag along the axis, or with Shift, to sum up a range.",
        ),
        el(
          "div",
          "muted",
          "Zoom with Ctrl + wheel or a pinch. After a click: the wheel or W and S zoom, A and D pan, F fits the selection, 0 shows all, Esc clears.",
        ),
      );
    }
  };
  state.on(["range"], () => {
    showsRange = true;
  });
  state.on(["selection"], () => {
    showsRange = false;
  });
  state.on(["selection", "range", "sums", "block"], render);
  render();
  return element;
}

function lengthOf({ block, content }: State, slice: number): string {
  const sort = block.sort[slice];
  const isUntimed = content.sorts.isUntimed[sort] && block.durationNs[slice] === 0;
  return isUntimed ? "unknown" : duration(block.durationNs[slice]);
}
