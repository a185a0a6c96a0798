// What all charts over time share: the scale, ruler, step bands and the selected range.
import type { Span } from "../content";
import { Surface } from "../dom";
import { duration, instant } from "../format";
import { firstAbove } from "../payload";
import type { State } from "../state";

type Context = CanvasRenderingContext2D;

export const toX = (view: Span, width: number, ns: number) =>
  ((ns - view[0]) / (view[1] - view[0])) * width;
export const toNs = (view: Span, width: number, x: number) =>
  view[0] + (x / width) * (view[1] - view[0]);

export function roundStep(least: number): number {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * ([1, 2, 5].find((each) => each * power >= least) ?? 10);
}

function ticks(view: Span, width: number): { stepNs: number; times: number[] } {
  const stepNs = Math.max(1, roundStep(((view[1] - view[0]) * 100) / width));
  const times = [];
  for (let n = Math.ceil(view[0] / stepNs); n * stepNs <= view[1]; n++) times.push(n * stepNs);
  return { stepNs, times };
}

export function drawGrid(context: Context, state: State, { width, height }: Surface): void {
  context.fillStyle = state.theme.grid;
  for (const ns of ticks(state.view, width).times) {
    context.fillRect(Math.round(toX(state.view, width, ns)), 0, 1, height);
  }
}

export function drawRange(
  context: Context,
  state: State,
  surface: Surface,
  view = state.view,
): void {
  if (!state.range) return;
  const [left, right] = state.range.map((ns) =>
    Math.max(-2, Math.min(surface.width + 2, toX(view, surface.width, ns))),
  );
  context.fillStyle = state.theme.tint;
  context.fillRect(left, 0, right - left, surface.height);
  context.fillStyle = state.theme.accent;
  for (const x of [left, right]) context.fillRect(Math.round(x), 0, 1, surface.height);
}

const RULER_PX = 18;

export function stepAt(state: State, ns: number): number {
  const { startNs, endNs, areReal } = state.content.steps;
  const step = firstAbove(startNs, ns) - 1;
  return areReal && step >= 0 && ns <= endNs[step] ? step : -1;
}

/** From a step's start on the host to the end of the device work that it launched. */
export function spanOfStep(state: State, step: number): Span {
  const { overview, content } = state;
  let endNs = content.steps.endNs[step];
  for (let i = 0; i < overview.length; i++) {
    if (overview.step[i] === step && overview.launch[i] >= 0)
      endNs = Math.max(endNs, overview.endNs[i]);
  }
  return [content.steps.startNs[step], endNs];
}

export function makeRuler(state: State): Surface {
  const { steps } = state.content;
  const ruler = new Surface(
    "Time axis and steps",
    steps.areReal ? "ruler stepped" : "ruler",
    (context, surface) => {
      const { view, theme } = state;
      const { stepNs, times } = ticks(view, surface.width);
      for (const ns of times) {
        const [x, text] = [Math.round(toX(view, surface.width, ns)), instant(ns, stepNs)];
        context.fillStyle = theme.line;
        context.fillRect(x, 3, 1, RULER_PX - 3);
        context.fillStyle = theme.muted;
        if (x + 4 + context.measureText(text).width < surface.width)
          context.fillText(text, x + 4, 9);
      }
      const last = steps.areReal ? firstAbove(steps.startNs, view[1]) : 0;
      for (let step = firstAbove(steps.endNs, view[0]); step < last; step++) {
        const left = Math.max(0, toX(view, surface.width, steps.startNs[step]));
        const room = Math.min(surface.width, toX(view, surface.width, steps.endNs[step])) - left;
        context.fillStyle = theme.tint;
        context.fillRect(left, RULER_PX + 1, Math.max(1, room - 2), 17);
        const number = `${steps.number[step]}`;
        const hostNs = steps.endNs[step] - steps.startNs[step];
        const differs = Math.abs(hostNs / (steps.durationUs[step] * 1000) - 1) > 0.02;
        const labels = [
          `Step ${number} · ${duration(hostNs)}${differs ? " on the host" : ""}`,
          `Step ${number}`,
          number,
        ];
        const label =
          room > 12 && labels.find((each) => context.measureText(each).width + 10 < room);
        context.fillStyle = theme.ink;
        if (label) context.fillText(label, left + 5, RULER_PX + 10);
      }
      drawRange(context, state, surface);
    },
  );
  state.on(["view", "range", "theme"], () => ruler.redraw());
  return ruler;
}
