// The cell over time: a bar for each step, with memory and load beneath on the same axis.
import { NONE } from "../content";
import { type Child, clamp, el, Surface } from "../dom";
import { count, duration, instant, percent, size } from "../format";
import { firstAbove } from "../payload";
import type { State } from "../state";
import { roundStep } from "../timeline/axis";
import type { Tooltip } from "../tooltip";
import type { CellContent, CourseContent, Track } from "./content";
import { placeOf, sourceOf } from "./tree";

type Context = CanvasRenderingContext2D;

const GUTTER = 100;
const [MARKS, BARS, TRACK, GAP, AXIS] = [15, 72, 26, 5, 16];
const SLACK_PX = 4;

const valueIn = ({ unit, values }: Track, column: number) =>
  unit === "bytes"
    ? size(values[column])
    : unit === "share"
      ? percent(values[column])
      : `${values[column].toFixed(1)} cores`;

export class CourseChart {
  readonly surface: Surface;
  private readonly course: CourseContent;
  private readonly tracksTop: number;

  constructor(
    private readonly state: State,
    private readonly cell: CellContent,
    tooltip: Tooltip,
  ) {
    this.course = cell.course;
    this.tracksTop = this.course.steps.number.length ? MARKS + BARS : -GAP;
    this.surface = new Surface("The cell over time", "course", (context) => this.paint(context));
    const { canvas } = this.surface;
    canvas.style.height = `${this.trackBottom(this.course.tracks.length - 1) + AXIS}px`;
    canvas.addEventListener("pointermove", (event) => {
      const [x] = this.surface.place(event);
      canvas.style.cursor = this.siteAt(x) === NONE ? "" : "pointer";
      if (x < GUTTER) tooltip.hide();
      else tooltip.show(event, ...this.wordsAt(x));
    });
    canvas.addEventListener("click", (event) => {
      const site = this.siteAt(this.surface.place(event)[0]);
      if (site !== NONE) state.showSite(site);
    });
    state.on(["theme"], () => this.surface.redraw());
  }

  private trackBottom(track: number): number {
    return this.tracksTop + (track + 1) * (TRACK + GAP);
  }

  private toX(ns: number): number {
    return GUTTER + (ns / this.course.spanNs) * (this.surface.width - GUTTER);
  }

  private columnX(column: number): number {
    return Math.round(this.toX((column / this.course.partOfColumn.length) * this.course.spanNs));
  }

  private shareAt(x: number): number {
    return clamp((x - GUTTER) / (this.surface.width - GUTTER), 0, 1 - 1e-9);
  }

  private siteAt(x: number): number {
    const sites = this.course.siteOfColumn;
    return x < GUTTER ? NONE : sites[Math.floor(this.shareAt(x) * sites.length)];
  }

  /** A stall within a few pixels comes first, since it may be too thin to point at. */
  private barAt(x: number): number {
    const { steps, spanNs } = this.course;
    const [from, at, to] = [-SLACK_PX, 0, SLACK_PX].map((by) => this.shareAt(x + by) * spanNs);
    for (let bar = firstAbove(steps.endNs, from); steps.startNs[bar] <= to; bar++)
      if (steps.hasStall[bar]) return bar;
    const bar = firstAbove(steps.endNs, at);
    return steps.startNs[bar] <= to ? bar : NONE;
  }

  private wordsAt(x: number): Child[] {
    const { steps, parts, partOfColumn, tracks, spanNs } = this.course;
    const [bar, site] = [this.barAt(x), this.siteAt(x)];
    const column = Math.floor(this.shareAt(x) * partOfColumn.length);
    const [first, many] = [steps.number[bar], steps.count[bar] > 1];
    const name = many
      ? `Steps ${count(first)}–${count(first + steps.count[bar] - 1)}`
      : bar !== NONE && `Step ${count(first)}`;
    const about = [
      `${duration(steps.meanNs[bar])}${many ? " each" : ""}`,
      many && `the longest ${duration(steps.longestNs[bar])}`,
      steps.dataNs[bar] > 0 && `${duration(steps.dataNs[bar])} for data`,
      steps.hasStall[bar] && "a stall",
      steps.isRecorded[bar] && "recorded",
    ];
    return [
      el("b", {}, name || parts[partOfColumn[column]]?.label),
      name && el("div", {}, about.filter(Boolean).join(" · ")),
      site !== NONE && el("div", {}, `Mostly on ${placeOf(this.cell.tree, site)}`),
      site !== NONE && el("div", {}, el("code", {}, sourceOf(this.cell.tree, site))),
      ...tracks
        .filter(({ values }) => !Number.isNaN(values[column]))
        .map((track) => el("div", "muted", `${track.label} ${valueIn(track, column)}`)),
      el("div", "muted", `at ${duration(this.shareAt(x) * spanNs)}`),
    ];
  }

  private paint(context: Context): void {
    this.drawAxis(context);
    if (this.course.steps.number.length) {
      this.drawBands(context);
      this.drawBars(context);
      this.drawMarks(context);
    }
    this.course.tracks.forEach((track, index) => {
      this.drawTrack(context, track, this.trackBottom(index));
    });
  }

  private drawAxis(context: Context): void {
    const { width, height } = this.surface;
    const stepNs = roundStep((this.course.spanNs * 80) / (width - GUTTER));
    for (let ns = 0; ns <= this.course.spanNs; ns += stepNs) {
      const [x, text] = [Math.round(this.toX(ns)), instant(ns, stepNs)];
      context.fillStyle = this.state.theme.grid;
      context.fillRect(x, Math.min(MARKS, this.tracksTop + GAP), 1, height);
      context.fillStyle = this.state.theme.muted;
      if (x + 4 + context.measureText(text).width < width)
        context.fillText(text, x + 4, height - 6);
    }
  }

  /** What ran outside the steps, in the account's colours. */
  private drawBands(context: Context): void {
    const { parts, partOfColumn, colours } = this.course;
    partOfColumn.forEach((part, column) => {
      if (part === NONE || parts[part].colour === colours.step) return;
      const x = this.columnX(column);
      context.fillStyle = `${parts[part].colour}50`;
      context.fillRect(x, MARKS, this.columnX(column + 1) - x, BARS);
    });
  }

  private edgesOf(bar: number): [left: number, width: number] {
    const { startNs, endNs, hasStall, isRecorded } = this.course.steps;
    const [left, right] = [startNs[bar], endNs[bar]].map((ns) => Math.round(this.toX(ns)));
    const least = hasStall[bar] || isRecorded[bar] ? 2 : 1;
    return [left, Math.max(least, right - left - Number(right - left > 4))];
  }

  private drawBars(context: Context): void {
    const { steps, colours, topNs, paceNs } = this.course;
    const heightOf = (ns: number) => Math.min(ns / topNs, 1) * BARS;
    const draw = (bar: number, ns: number, colour: string) => {
      const [left, width] = this.edgesOf(bar);
      context.fillStyle = colour;
      context.fillRect(left, MARKS + BARS, width, -heightOf(ns));
    };
    const bars = [...steps.number.keys()];
    for (const bar of bars.filter((each) => !steps.hasStall[each])) {
      draw(bar, steps.meanNs[bar], steps.isRecorded[bar] ? colours.recorded : colours.step);
      // In a bar that is cut off, the wait for data keeps its share.
      draw(bar, steps.dataNs[bar] * Math.min(topNs / steps.meanNs[bar], 1), colours.data);
    }
    // Last, so that a thin one is not painted over. A wide one is paler, or it would glare.
    for (const bar of bars.filter((each) => steps.hasStall[each]))
      draw(bar, steps.longestNs[bar], colours.stall + (this.edgesOf(bar)[1] > 12 ? "b0" : ""));
    this.label(context, "Step time", `0 to ${duration(topNs)}`, MARKS + BARS / 2);
    if (!paceNs || paceNs > topNs) return;
    context.fillStyle = this.state.theme.ink;
    const y = Math.round(MARKS + BARS - heightOf(paceNs));
    for (let x = GUTTER; x < this.surface.width; x += 7) context.fillRect(x, y, 3, 1);
  }

  /** Above the bars: where the recorded steps begin, and the time of each bar that is cut off. */
  private drawMarks(context: Context): void {
    const { steps, topNs, colours } = this.course;
    const taken: [number, number][] = [];
    const mark = (bar: number, text: string, colour: string) => {
      const { width } = context.measureText(text);
      const left = Math.min(this.edgesOf(bar)[0], this.surface.width - width);
      if (taken.some(([from, to]) => left < to + 6 && left + width > from - 6)) return;
      taken.push([left, left + width]);
      context.fillStyle = colour;
      context.fillText(text, left, MARKS / 2);
    };
    const recorded = steps.isRecorded.indexOf(1);
    if (recorded !== NONE) {
      context.fillStyle = colours.recorded;
      context.fillRect(this.edgesOf(recorded)[0], MARKS, 1, BARS);
      mark(recorded, "recorded", this.state.theme.warning);
    }
    const cut = [...steps.number.keys()].filter(
      (bar) => steps.hasStall[bar] || steps.meanNs[bar] > topNs,
    );
    for (const bar of cut.sort((a, b) => steps.longestNs[b] - steps.longestNs[a])) {
      const { error, muted } = this.state.theme;
      const isStall = steps.hasStall[bar];
      mark(bar, duration((isStall ? steps.longestNs : steps.meanNs)[bar]), isStall ? error : muted);
    }
  }

  private drawTrack(context: Context, track: Track, bottom: number): void {
    track.values.forEach((value, column) => {
      if (Number.isNaN(value)) return; // Left blank, so that it does not look like zero.
      const [x, width] = [this.columnX(column), this.columnX(column + 1) - this.columnX(column)];
      context.fillStyle = `${this.state.theme.muted}1c`;
      context.fillRect(x, bottom, width, -TRACK);
      context.fillStyle = `${track.colour}c0`;
      context.fillRect(x, bottom, width, -Math.max(1, (value / track.top) * TRACK));
    });
    this.label(context, track.label, track.overall, bottom - TRACK / 2);
  }

  private label(context: Context, title: string, detail: string, middle: number): void {
    context.fillStyle = this.state.theme.ink;
    context.fillText(title, 0, middle - 6, GUTTER - 6);
    context.fillStyle = this.state.theme.muted;
    context.fillText(detail, 0, middle + 7, GUTTER - 6);
  }
}
