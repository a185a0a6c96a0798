import { NONE } from "../content";
import { button, el, swatch } from "../dom";
import { MemoryChart } from "../memory/chart";
import type { State } from "../state";
import type { Tooltip } from "../tooltip";
import { makeRuler, spanOfStep, stepAt, toNs } from "./axis";
import { hoverText, makeDetails, omissionNote } from "./details";
import { addGestures, addKeys, fit } from "./gestures";
import { Lanes } from "./lanes";
import { makeMinimap } from "./minimap";
import { highlightWhere, Search } from "./search";

const MANY_SLICES = 2000;

export function zoomButtons(state: State): HTMLElement[] {
  return [
    button("−", "Zoom out (S)", () => state.zoom(2, 0.5)),
    button("+", "Zoom in (W)", () => state.zoom(0.5, 0.5)),
    button("All", "Show the whole recording (0)", () => state.frame([0, state.content.spanNs])),
  ];
}

/** A drag along it selects a range, and a click on a step frames that step. */
export function rulerFor(state: State, panel: HTMLElement): HTMLElement {
  const ruler = makeRuler(state);
  addGestures(ruler, state, panel, {
    selects: () => true,
    click: (x) => {
      const step = stepAt(state, toNs(state.view, ruler.width, x));
      if (step !== NONE) state.frame(spanOfStep(state, step));
    },
  });
  return ruler.canvas;
}

function stepPicker(state: State): HTMLElement {
  const options = Array.from(state.content.steps.number, (number, step) =>
    el("option", { value: `${step}` }, `Step ${number}`),
  );
  const picker = el(
    "select",
    { "aria-label": "Go to a step" },
    el("option", { value: "" }, "Go to step"),
    ...options,
  );
  picker.addEventListener("change", () => {
    if (picker.value) state.frame(spanOfStep(state, Number(picker.value)));
    picker.value = "";
  });
  return picker;
}

function legend(state: State): HTMLElement {
  const { legend, sorts } = state.content;
  const items = legend.map(({ label, colour, index }) => {
    const highlight = () =>
      state.setHighlight(
        state.highlight?.label === label
          ? null
          : highlightWhere(state, label, (sort) => sorts.colour[sort] === index),
      );
    const item = button(label, "Highlight this kind of work", highlight, "key");
    item.prepend(swatch(colour));
    return item;
  });
  return el("div", "legend kinds", ...items);
}

/** With more slices than pixels, all the steps together show nothing. */
function openOnOneStep(state: State): void {
  const { steps, sliceCount, spanNs } = state.content;
  let isNew = steps.areReal && steps.number.length > 1 && sliceCount > MANY_SLICES;
  state.on(["tab"], () => {
    if (!isNew || state.tab !== "Timeline") return;
    isNew = false;
    const byLength = [...steps.number.keys()].sort(
      (a, b) => steps.durationUs[a] - steps.durationUs[b],
    );
    if (state.view[1] - state.view[0] >= spanNs && !state.range)
      state.frame(spanOfStep(state, byLength[byLength.length >> 1]));
  });
}

export function timelinePanel(state: State, tooltip: Tooltip): HTMLElement {
  const { content } = state;
  if (!content.sliceCount) return el("div", "panel empty", content.whyNoOperators);
  openOnOneStep(state);
  const panel = el("div", { class: "panel timeline", role: "group", "aria-label": "Timeline" });
  const [lanes, search] = [new Lanes(state), new Search(state)];
  const omission = el("div", "note");

  addGestures(lanes.surface, state, panel, {
    click: (x, y) => state.select(lanes.sliceAt(x, y)),
    hover: (x, y, event) => {
      const slice = lanes.sliceAt(x, y);
      lanes.surface.canvas.style.cursor = slice === NONE ? "" : "pointer";
      if (slice === NONE) tooltip.hide();
      else tooltip.show(event, ...hoverText(state, slice));
    },
    scroll: (pixels) => lanes.element.scrollBy(0, pixels),
  });
  lanes.surface.canvas.addEventListener("dblclick", () => fit(state));

  const stepAlong = (by: number) => () => {
    const { block, selected } = state;
    const next =
      selected === NONE ? block.endNs.findIndex((ns) => ns >= state.view[0]) : selected + by;
    if (next < 0 || next >= block.length) return;
    const isHidden = block.endNs[next] < state.view[0] || block.startNs[next] > state.view[1];
    if (isHidden)
      state.pan(
        (block.startNs[next] - (state.view[0] + state.view[1]) / 2) /
          (state.view[1] - state.view[0]),
      );
    state.select(next);
  };
  addKeys(panel, state, {
    "/": () => search.input.focus(),
    arrowleft: stepAlong(-1),
    arrowright: stepAlong(1),
    arrowup: () => lanes.element.scrollBy(0, -48),
    arrowdown: () => lanes.element.scrollBy(0, 48),
  });

  state.on(["selection"], () => state.selected !== NONE && lanes.scrollTo(state.selected));
  state.on(["view"], () => tooltip.hide());
  const showOmission = () => {
    omission.textContent = omissionNote(state);
  };
  state.on(["block"], showOmission);
  showOmission();

  panel.append(
    el(
      "div",
      "toolbar",
      ...search.elements,
      el("span", "spacer"),
      content.steps.areReal && stepPicker(state),
      ...zoomButtons(state),
    ),
    makeMinimap(state).canvas,
    rulerFor(state, panel),
    lanes.element,
    ...content.memory
      .slice(0, 1)
      .map((curve) => new MemoryChart(state, curve, "track").interactive(panel, tooltip)),
    legend(state),
    omission,
    makeDetails(state),
  );
  // The canvases around the lanes keep clear of the lanes' scroll bar, so that times line up.
  new ResizeObserver(() => {
    panel.style.setProperty("--bar", `${lanes.element.offsetWidth - lanes.element.clientWidth}px`);
  }).observe(lanes.surface.canvas);
  return panel;
}
