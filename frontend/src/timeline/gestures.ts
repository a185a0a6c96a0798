// Pointer and keyboard control of the shared time axis.
import { NONE } from "../content";
import { clamp, type Surface } from "../dom";
import type { State } from "../state";
import { toNs } from "./axis";

export interface Handlers {
  /** Whether a plain drag selects a range instead of panning. */
  selects?: () => boolean;
  click?: (x: number, y: number) => void;
  hover?: (x: number, y: number, event: PointerEvent) => void;
  scroll?: (pixels: number) => void;
}

const DRAG_PX = 4;

/** `panel` is the element whose focus hands the wheel over to zooming. */
export function addGestures(
  surface: Surface,
  state: State,
  panel: HTMLElement,
  handlers: Handlers,
) {
  const { canvas } = surface;
  const pointers = new Map<number, [number, number]>();
  let drag: { from: [number, number]; fromNs: number; selects: boolean; moved: boolean } | null =
    null;
  const timeAt = (x: number) => clamp(toNs(state.view, surface.width, x), 0, state.content.spanNs);

  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    const from = surface.place(event);
    pointers.set(event.pointerId, from);
    canvas.setPointerCapture(event.pointerId);
    panel.focus({ preventScroll: true });
    const selects = event.shiftKey || (handlers.selects?.() ?? false);
    drag = pointers.size === 1 ? { from, fromNs: timeAt(from[0]), selects, moved: false } : null;
  });

  canvas.addEventListener("pointermove", (event) => {
    const [x, y] = surface.place(event);
    const before = pointers.get(event.pointerId);
    panel.dataset.pointerShare = `${clamp(x / surface.width, 0, 1)}`;
    if (!before) return handlers.hover?.(x, y, event);
    if (drag && !drag.moved && Math.hypot(x - drag.from[0], y - drag.from[1]) < DRAG_PX) return;
    pointers.set(event.pointerId, [x, y]);
    const other = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    if (other) {
      const [was, is] = [before[0], x].map((each) => Math.max(20, Math.abs(each - other[0])));
      state.zoom(was / is, other[0] / surface.width);
    } else if (drag?.selects) {
      state.setRange([Math.min(drag.fromNs, timeAt(x)), Math.max(drag.fromNs, timeAt(x))], false);
    } else {
      state.pan((before[0] - x) / surface.width);
      handlers.scroll?.(before[1] - y);
    }
    if (drag) drag.moved = true;
  });

  for (const type of ["pointerup", "pointercancel"] as const) {
    canvas.addEventListener(type, (event) => {
      pointers.delete(event.pointerId);
      if (drag?.moved && drag.selects) state.setRange(state.range);
      else if (drag && !drag.moved && type === "pointerup") handlers.click?.(...drag.from);
      drag = null;
    });
  }
  canvas.addEventListener("pointerleave", () => delete panel.dataset.pointerShare);

  canvas.addEventListener(
    "wheel",
    (event) => {
      const scale = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 32;
      const [dx, dy] = [event.deltaX * scale, event.deltaY * scale];
      const isZoomedOut = state.view[1] - state.view[0] >= state.content.spanNs - 1;
      // A pinch arrives as a wheel with Ctrl. A plain wheel scrolls the page, unless the user
      // has clicked into the chart and there is still something to zoom.
      const zooms =
        event.ctrlKey || event.metaKey || (panel.matches(":focus") && !(isZoomedOut && dy > 0));
      if (Math.abs(dx) > Math.abs(dy) || event.shiftKey) {
        if (isZoomedOut) return;
        state.pan((dx || dy) / surface.width);
      } else if (zooms) {
        const factor = Math.exp(clamp(dy * (Math.abs(dy) < 30 ? 0.012 : 0.003), -0.7, 0.7));
        state.zoom(factor, surface.place(event)[0] / surface.width);
      } else return;
      event.preventDefault();
      event.stopPropagation();
    },
    { passive: false },
  );
}

export function fit(state: State): void {
  const { block, selected, range } = state;
  if (selected !== NONE) {
    const slices = [selected, ...state.arrows.flat()];
    const [starts, ends] = [block.startNs, block.endNs].map((times) => slices.map((i) => times[i]));
    state.frame([Math.min(...starts), Math.max(...ends)], 0.1);
  } else state.frame(range ?? [0, state.content.spanNs]);
}

export function addKeys(panel: HTMLElement, state: State, more: Record<string, () => void> = {}) {
  const about = () => Number(panel.dataset.pointerShare ?? 0.5);
  const actions: Record<string, () => void> = {
    w: () => state.zoom(0.7, about()),
    s: () => state.zoom(1 / 0.7, about()),
    a: () => state.pan(-0.15),
    d: () => state.pan(0.15),
    f: () => fit(state),
    0: () => state.frame([0, state.content.spanNs]),
    ...more,
  };
  panel.tabIndex = 0;
  panel.addEventListener("keydown", (event) => {
    const isTyping = (event.target as Element).matches("input, select");
    const action = actions[event.key.toLowerCase()];
    if (!action || isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  });
}
