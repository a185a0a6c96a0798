// The lanes: their layout, their canvas, and the headings that fold them.
import { rowOf, sliceAt } from "../block";
import { type Lane, NONE } from "../content";
import { el, Surface } from "../dom";
import type { State } from "../state";
import { drawGrid, drawRange, toNs, toX } from "./axis";
import { type Strip, StripPainter, type WideSlice } from "./strips";

const ROW_PX = 17;
const HEADING_PX = 19;
const FOLDED_ROW_PX = 5;
const SLICE_INK = "#14181d";
const CHARACTER_PX = 5.9;

// How far down a lane may start and still be seen without scrolling.
const IN_SIGHT_PX = { withMemory: 360, without: 430 };

const ROLE_HELP = {
  lines: "The statement of yours that was running.",
  modules: "Forward calls of modules, by attribute path.",
  thread: "A host (CPU) thread. Each row shows what the row above it called.",
  python: "Python calls, or a framework's inner ranges, on a host thread.",
  stream: "A queue of work on the device. Work that overlaps is drawn in rows of its own.",
};

export const laneTitle = (lane: Lane) =>
  lane.role === "stream" ? `${lane.device} · ${lane.name}` : lane.name;

interface Band {
  lane: Lane;
  rows: number[];
  isFolded: boolean;
  heading: HTMLButtonElement;
}

const heightOf = ({ rows, isFolded }: Band) =>
  HEADING_PX + (isFolded ? FOLDED_ROW_PX : rows.length * ROW_PX);

/** Python frames go last, and threads that would push the device out of sight go below it. */
export function arranged(bands: Band[], roomPx: number): Band[] {
  const having = (...roles: Lane["role"][]) =>
    bands.filter(({ lane }) => roles.includes(lane.role));
  const host = having("lines", "modules", "thread");
  let [above, bottom] = [0, 0];
  host.forEach((band, index) => {
    bottom += heightOf(band);
    if (band.lane.role === "thread" && (!above || bottom <= roomPx)) above = index + 1;
  });
  above ||= host.length;
  return [...host.slice(0, above), ...having("stream"), ...host.slice(above), ...having("python")];
}

export class Lanes {
  readonly surface = new Surface("Timeline of operators and kernels", "slices", (context) =>
    this.paint(context),
  );
  readonly element: HTMLElement;
  private readonly sheet = el("div", "sheet");
  private readonly painter: StripPainter;
  private readonly bands: Band[];
  private strips: Strip[] = [];
  private scrollTop = 0;

  constructor(private readonly state: State) {
    const { lanes, laneOfRow } = state.content;
    this.painter = new StripPainter(state);
    const bands = lanes.map((lane): Band => {
      const heading = el(
        "button",
        { type: "button", class: "lane", "data-help": ROLE_HELP[lane.role] },
        laneTitle(lane),
      );
      return { lane, rows: [], isFolded: lane.role === "python", heading };
    });
    laneOfRow.forEach((lane, row) => {
      bands[lane].rows.push(row);
    });
    for (const band of bands) {
      band.heading.addEventListener("click", () => {
        band.isFolded = !band.isFolded;
        this.layOut();
      });
    }
    this.bands = arranged(
      bands.filter((band) => band.rows.length),
      IN_SIGHT_PX[state.content.memory.length ? "withMemory" : "without"],
    );
    this.sheet.append(this.surface.canvas, ...this.bands.map((band) => band.heading));
    this.element = el("div", { class: "lanes", tabindex: "-1" }, this.sheet);
    this.element.addEventListener("scroll", () => {
      this.scrollTop = this.element.scrollTop;
      this.surface.redraw();
    });
    new ResizeObserver(() => {
      this.surface.canvas.style.height = `${this.element.clientHeight}px`;
      if (this.element.clientHeight) this.element.scrollTop = this.scrollTop;
    }).observe(this.element);
    state.on(["view", "block", "selection", "range", "highlight", "theme"], () =>
      this.surface.redraw(),
    );
    this.layOut();
  }

  sliceAt(x: number, y: number): number {
    const top = y + this.scrollTop;
    const strip = this.strips.find((each) => top >= each.y && top <= each.y + each.height);
    const { view, block } = this.state;
    const slackNs = (3 * (view[1] - view[0])) / this.surface.width;
    return strip ? sliceAt(block, strip.row, toNs(view, this.surface.width, x), slackNs) : NONE;
  }

  scrollTo(slice: number): void {
    const row = rowOf(this.state.block, slice);
    const band = this.bands.find((each) => each.rows.includes(row));
    if (band?.isFolded) band.heading.click();
    const { y } = this.stripOf(row);
    const height = this.element.clientHeight || 200;
    if (y < this.scrollTop || y + ROW_PX > this.scrollTop + height) {
      this.scrollTop = Math.max(0, y - height / 2);
      this.element.scrollTop = this.scrollTop;
    }
  }

  private layOut(): void {
    this.strips = [];
    let y = 0;
    for (const { rows, isFolded, heading } of this.bands) {
      heading.style.top = `${y}px`;
      heading.setAttribute("aria-expanded", `${!isFolded}`);
      y += HEADING_PX;
      const pitch = isFolded ? FOLDED_ROW_PX : ROW_PX;
      for (const row of isFolded ? rows.slice(0, 1) : rows) {
        this.strips.push({ row, y, height: pitch - 1 });
        y += pitch;
      }
    }
    this.sheet.style.height = `${y + 6}px`;
    this.surface.redraw();
  }

  /** A row of a folded lane is represented by the lane's only strip. */
  private stripOf(row: number): Strip {
    const band = this.bands.find((each) => each.rows.includes(row));
    const shown = band?.isFolded ? band.rows[0] : row;
    return this.strips.find((each) => each.row === shown) ?? this.strips[0];
  }

  private paint(context: CanvasRenderingContext2D): void {
    const { state, surface, scrollTop } = this;
    drawGrid(context, state, surface);
    const visible = this.strips.filter(
      ({ y }) => y + ROW_PX > scrollTop && y < scrollTop + surface.height,
    );
    context.save();
    context.translate(0, -Math.round(scrollTop));
    this.label(
      context,
      this.painter.paint(context, state.block, visible, state.view, surface.width),
    );
    this.outlineSelection(context);
    context.restore();
    drawRange(context, state, surface);
  }

  private label(context: CanvasRenderingContext2D, slices: WideSlice[]): void {
    const { block, highlight, theme } = this.state;
    for (const { slice, strip, left, right } of slices) {
      if (strip.height < ROW_PX - 1) continue;
      const [sort, room] = [block.sort[slice], right - left - 6];
      const most = Math.floor(room / CHARACTER_PX);
      let name = this.state.nameOf(sort);
      if (name.length > most)
        name = name.replace(/^(aten|autograd::engine::evaluate_function):[: ]/, "");
      context.fillStyle = highlight && !highlight.sorts[sort] ? theme.muted : SLICE_INK;
      // The end of a module's path tells more than its start.
      const isPath = this.state.kindOf(sort) === "module";
      const clipped = isPath ? `…${name.slice(1 - most)}` : `${name.slice(0, most - 1)}…`;
      const text = name.length > most ? clipped : name;
      context.fillText(text, left + 3, strip.y + strip.height / 2 + 0.5, room);
    }
  }

  private box(slice: number): { left: number; right: number; y: number; height: number } {
    const { block, view } = this.state;
    const { width } = this.surface;
    const [left, right] = [block.startNs[slice], block.endNs[slice]].map((ns) =>
      Math.max(-2000, Math.min(width + 2000, toX(view, width, ns))),
    );
    return { ...this.stripOf(rowOf(block, slice)), left, right: Math.max(right, left + 1) };
  }

  private outlineSelection(context: CanvasRenderingContext2D): void {
    const { selected, arrows, theme } = this.state;
    if (selected === NONE) return;
    context.strokeStyle = theme.ink;
    context.fillStyle = theme.ink;
    for (const slice of new Set([selected, ...arrows.flat()])) {
      const { left, right, y, height } = this.box(slice);
      context.lineWidth = slice === selected ? 2 : 1;
      context.strokeRect(left, y, right - left, height);
    }
    context.lineWidth = 1.2;
    for (const [from, to] of arrows.map((pair) => pair.map((slice) => this.box(slice)))) {
      const [x0, y0] = [(from.left + from.right) / 2, from.y + from.height];
      const [x1, y1] = [to.left, to.y + to.height / 2];
      context.beginPath();
      context.moveTo(x0, y0);
      context.bezierCurveTo(x0, y0 + 24, x1 - 36, y1, x1 - 5, y1);
      context.stroke();
      context.fill(new Path2D(`M${x1} ${y1}l-7 -3.5v7z`));
    }
  }
}
