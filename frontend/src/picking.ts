// A click in a plotly chart selects in the viewer beside it. See profmagic/_views/points.py.
import { NONE } from "./content";
import type { State } from "./state";
import { spanOfStep } from "./timeline/axis";
import { highlightWhere, showHighlighted } from "./timeline/search";

export interface Pick {
  step?: number;
  name?: string;
  shapes?: string | null;
  timeNs?: number;
}

const PICKED = "profmagic-pick";

export function sendPick(chart: HTMLElement, pick: Pick): void {
  const around = chart.closest(".profmagic-workbench, body");
  around?.querySelector(".profmagic")?.dispatchEvent(new CustomEvent(PICKED, { detail: pick }));
}

const listening = new WeakMap<HTMLElement, AbortController>();

export function onPick(host: HTMLElement, state: State): void {
  listening.get(host)?.abort(); // That of the rank that was shown before.
  const controller = new AbortController();
  listening.set(host, controller);
  const listener = (event: Event) => select(state, (event as CustomEvent<Pick>).detail);
  host.addEventListener(PICKED, listener, { signal: controller.signal });
}

function select(state: State, { step, name, shapes, timeNs }: Pick): void {
  const { strings, sorts, steps } = state.content;
  if (name !== undefined) {
    const isIt = (sort: number) =>
      strings[sorts.name[sort]] === name && (!shapes || strings[sorts.shapes[sort]] === shapes);
    state.setHighlight(highlightWhere(state, name, isIt));
    showHighlighted(state);
  } else if (timeNs !== undefined) {
    const { overview } = state;
    // The innermost operator that was running, or else the last that had begun.
    let found = NONE;
    overview.startNs.forEach((ns, slice) => {
      const isOperator = state.kindOf(overview.sort[slice]) === "operator";
      if (isOperator && ns <= timeNs && ns >= (overview.startNs[found] ?? 0)) found = slice;
    });
    state.showTab("Timeline");
    if (found !== NONE) state.reveal(overview.id[found]);
  } else if (step !== undefined && steps.number.includes(step)) {
    const span = spanOfStep(state, steps.number.indexOf(step));
    state.showTab("Timeline");
    state.setRange(span);
    state.frame(span);
  } else state.showTab("Overview"); // A step that was not recorded is only in its chart.
}
