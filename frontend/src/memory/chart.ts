// One device's memory over time. Each pixel shows the highest level within it, so no peak hides.
import type { MemoryContent, Span } from "../content";
import { el, Surface, swatch } from "../dom";
import { instant, size } from "../format";
import { type Column, firstAbove, runningSum } from "../payload";
import type { State } from "../state";
import { drawGrid, drawRange, roundStep, toNs, toX } from "../timeline/axis";
import { addGestures } from "../timeline/gestures";
import type { Tooltip } from "../tooltip";

export const ALLOCATED = "#77aadd";
export const RESERVED = "#ee8866";

type Size = "preview" | "track" | "full";

export function showPeak(state: State, curve: MemoryContent): void {
  const roomNs = state.content.spanNs / 100;
  state.showTab("Timeline");
  state.frame([curve.peakNs - roomNs, curve.peakNs + roomNs]);
  state.reveal(curve.peakSlice);
}

export class MemoryChart {
  readonly surface: Surface;
  private readonly timeNs: Float64Array;
  /** The highest first, so that each is painted over the one above it. */
  private readonly layers: { top: Column; colour: string }[] = [];
  private readonly low: number;
  private readonly high: number;
  private peakPlace = [Number.NaN, Number.NaN];

  constructor(
    private readonly state: State,
    private readonly curve: MemoryContent,
    private readonly size: Size,
  ) {
    this.timeNs = runningSum(curve.timeGapNs);
    for (const { bytes, colour } of curve.parts) {
      const below = this.layers[0]?.top;
      const top = Float64Array.from(bytes, (each, point) => each + (below?.[point] ?? 0));
      this.layers.unshift({ top, colour });
    }
    if (!curve.parts.length) this.layers.push({ top: curve.allocated, colour: `${ALLOCATED}c0` });
    const levels = [curve.allocated, curve.reserved ?? []].flatMap((each) => Array.from(each));
    this.low = levels.reduce((a, b) => Math.min(a, b), 0);
    this.high = levels.reduce((a, b) => Math.max(a, b), 1);
    this.surface = new Surface(`Memory on ${curve.device}`, `memory ${size}`, (context) =>
      this.paint(context),
    );
    state.on(size === "preview" ? ["theme"] : ["view", "range", "theme"], () =>
      this.surface.redraw(),
    );
  }

  interactive(panel: HTMLElement, tooltip: Tooltip): HTMLElement {
    const { state, surface, curve } = this;
    const isOnPeak = (x: number, y: number) =>
      Math.hypot(x - this.peakPlace[0], y - this.peakPlace[1]) < 10;
    addGestures(surface, state, panel, {
      click: (x, y) => isOnPeak(x, y) && showPeak(state, curve),
      hover: (x, y, event) => {
        const onPeak = isOnPeak(x, y);
        const ns = onPeak ? curve.peakNs : toNs(state.view, surface.width, x);
        const point = firstAbove(this.timeNs, ns) - 1;
        surface.canvas.style.cursor = onPeak ? "pointer" : "";
        if (point < 0) return tooltip.hide();
        tooltip.show(
          event,
          el(
            "b",
            {},
            `${size(onPeak ? curve.peakBytes : curve.allocated[point])} ${curve.absolute ? "allocated" : "since the start"}`,
          ),
          ...curve.parts
            .map(({ label, colour, bytes }) =>
              el("div", "key", swatch(colour), `${label} ${size(bytes[point])}`),
            )
            .reverse(),
          curve.reserved && el("div", {}, `${size(curve.reserved[point])} reserved`),
          el(
            "div",
            "muted",
            onPeak ? "The peak. Click to see its operator." : `at ${instant(ns, 1000)}`,
          ),
        );
      },
    });
    return surface.canvas;
  }

  private get view(): Span {
    return this.size === "preview" ? [0, this.state.content.spanNs] : this.state.view;
  }

  private toY(bytes: number): number {
    const top = this.size === "full" ? 26 : 21;
    return (
      this.surface.height -
      ((bytes - this.low) / (this.high - this.low)) * (this.surface.height - top)
    );
  }

  /** From the first event on; before it the level is unknown. A pixel shows its fullest moment. */
  private outline(levels: Column, fullness = levels): { path: Path2D; left: number } {
    const { timeNs, view } = this;
    const { width } = this.surface;
    const left = Math.max(0, Math.floor(toX(view, width, timeNs[0])));
    const path = new Path2D();
    let next = firstAbove(timeNs, toNs(view, width, left) - 0.5);
    let y = Number.NaN;
    for (let x = left; x < width; x++) {
      let fullest = Math.max(next - 1, 0);
      const untilNs = toNs(view, width, x + 1);
      for (; next < timeNs.length && timeNs[next] <= untilNs; next++)
        if (fullness[next] > fullness[fullest]) fullest = next;
      if (this.toY(levels[fullest]) === y) continue;
      if (x > left) path.lineTo(x, y);
      y = this.toY(levels[fullest]);
      path.lineTo(x, y);
    }
    path.lineTo(width, y);
    return { path, left };
  }

  private paint(context: CanvasRenderingContext2D): void {
    const { state, surface, curve } = this;
    if (this.size !== "preview") drawGrid(context, state, surface);
    for (const { top, colour } of this.layers) {
      const { path, left } = this.outline(top, curve.allocated);
      path.lineTo(surface.width, this.toY(0));
      path.lineTo(left, this.toY(0));
      context.fillStyle = colour;
      context.fill(path);
    }
    if (curve.reserved) {
      context.strokeStyle = RESERVED;
      context.lineWidth = 1.5;
      context.stroke(this.outline(curve.reserved).path);
    }
    if (this.size === "full") this.drawScale(context);
    else {
      const peak = `${curve.absolute ? "peak" : "largest increase"} ${size(curve.peakBytes)}`;
      context.fillStyle = state.theme.muted;
      context.fillText(`Memory on ${curve.device} · ${peak}`, 6, 10);
    }
    this.drawPeak(context);
    if (this.size !== "preview") drawRange(context, state, surface);
  }

  private drawScale(context: CanvasRenderingContext2D): void {
    const least = Math.max(1, (this.high - this.low) / 4);
    const unit = 1024 ** Math.floor(Math.log(this.high - this.low) / Math.log(1024));
    const step = roundStep(least / unit) * unit;
    for (let bytes = Math.floor(this.low / step + 1) * step; bytes <= this.high; bytes += step) {
      const y = Math.round(this.toY(bytes));
      context.fillStyle = `${this.state.theme.muted}40`;
      context.fillRect(0, y, this.surface.width, 1);
      this.caption(context, size(bytes), 4, y + 9);
    }
  }

  private drawPeak(context: CanvasRenderingContext2D): void {
    const { curve, surface } = this;
    const [x, y] = [toX(this.view, surface.width, curve.peakNs), this.toY(curve.peakBytes)];
    this.peakPlace = [x, y];
    if (x < 0 || x > surface.width) return;
    context.fillStyle = this.state.theme.ink;
    context.beginPath();
    context.arc(x, y, 3.5, 0, 2 * Math.PI);
    context.fill();
    if (this.size !== "full") return;
    const text = `${size(curve.peakBytes)}${curve.peakOperator ? ` in ${curve.peakOperator.slice(0, 50)}` : ""}`;
    const { width } = context.measureText(text);
    this.caption(
      context,
      text,
      Math.max(70, Math.min(x - width / 2, surface.width - width - 6)),
      y - 14,
    );
  }

  private caption(context: CanvasRenderingContext2D, text: string, x: number, y: number): void {
    context.fillStyle = `${this.state.theme.page}d0`;
    context.fillRect(x - 3, y - 7, context.measureText(text).width + 6, 14);
    context.fillStyle = this.state.theme.ink;
    context.fillText(text, x, y);
  }
}
