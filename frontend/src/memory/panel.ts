import { type MemoryContent, NONE } from "../content";
import { button, el, fill, swatch } from "../dom";
import { size } from "../format";
import type { State } from "../state";
import { TableView } from "../table/view";
import { addKeys } from "../timeline/gestures";
import { makeMinimap } from "../timeline/minimap";
import { rulerFor, zoomButtons } from "../timeline/panel";
import type { Tooltip } from "../tooltip";
import { ALLOCATED, MemoryChart, RESERVED, showPeak } from "./chart";

export function legendItem(colour: string, label: string, help: string): HTMLElement {
  return el("span", { class: "key", "data-help": help }, swatch(colour), label);
}

function deviceView(state: State, tooltip: Tooltip, curve: MemoryContent): HTMLElement {
  const charts = el("div", { class: "charts", role: "group", "aria-label": "Memory over time" });
  addKeys(charts, state);
  charts.append(
    makeMinimap(state).canvas,
    rulerFor(state, charts),
    new MemoryChart(state, curve, "full").interactive(charts, tooltip),
  );
  const atPeak = curve.allocated.indexOf(curve.peakBytes);
  const peak = `${curve.absolute ? "In use at the peak of" : "Largest increase:"} ${size(curve.peakBytes)}`;
  return el(
    "div",
    "stack",
    charts,
    el(
      "div",
      "legend",
      ...curve.parts.map(({ colour, label, help, bytes }) =>
        legendItem(colour, `${label} ${size(bytes[atPeak])}`, `${help} The size is at the peak.`),
      ),
      !curve.parts.length && legendItem(ALLOCATED, "Allocated", "Memory that tensors occupy."),
      curve.reserved &&
        legendItem(
          RESERVED,
          "Reserved",
          "Memory that the allocator holds, in use or cached. nvidia-smi shows this, and more.",
        ),
      el("span", "muted", curve.note),
    ),
    el(
      "div",
      "toolbar",
      el("b", {}, peak),
      el("span", "spacer"),
      curve.peakSlice !== NONE &&
        button("Show the peak's operator", "Go to it in the timeline", () =>
          showPeak(state, curve),
        ),
    ),
    curve.live.parent.length
      ? new TableView(state, curve.live, { bare: true }).element
      : el("div", "empty", "This trace does not say which tensors were in use."),
  );
}

export function memoryPanel(state: State, tooltip: Tooltip): HTMLElement {
  const curves = state.content.memory;
  if (!curves.length) {
    return el("div", "panel empty", state.content.whyNoMemory);
  }
  const views = new Map<number, HTMLElement>();
  const holder = el("div", "stack");
  const picker = el(
    "select",
    { "aria-label": "Device" },
    ...curves.map((curve) => el("option", {}, curve.device)),
  );
  const show = () => {
    const index = picker.selectedIndex;
    if (!views.has(index)) views.set(index, deviceView(state, tooltip, curves[index]));
    fill(holder, views.get(index));
  };
  picker.addEventListener("change", show);
  show();
  const device = curves.length > 1 ? picker : el("b", {}, curves[0].device);
  return el(
    "div",
    "panel",
    el("div", "toolbar", "Memory on", device, el("span", "spacer"), ...zoomButtons(state)),
    holder,
  );
}
