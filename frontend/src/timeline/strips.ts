// Paints rows of slices. The cost follows the pixels, not the slices: each row becomes one line
// of pixels, found by binary search, and that line is stretched to the row's height.
import type { Block } from "../block";
import type { Span } from "../content";
import { firstAbove } from "../payload";
import type { Highlight, State } from "../state";

export interface Strip {
  row: number;
  y: number;
  height: number;
}

export interface WideSlice {
  slice: number;
  strip: Strip;
  left: number;
  right: number;
}

const OPAQUE = 255;
const FAINTEST = 110;
const DIMMED = 45;
// A highlighted slice has a colour that no kind of work has, and is wide enough to be seen.
const MARK = 0xff_c4_5c_ff;
const LEAST_MARK_PX = 3;
const WIDE_PX = 26;

export class StripPainter {
  private readonly scratch = document.createElement("canvas");
  private readonly colours: number[];
  private image = new ImageData(1, 1);
  private marked: { block: Block; highlight: Highlight; through: Int32Array } | null = null;

  constructor(private readonly state: State) {
    // As the bytes red, green, blue of a little-endian word.
    this.colours = state.content.colours.map((hex) =>
      Number.parseInt(hex.slice(5, 7) + hex.slice(3, 5) + hex.slice(1, 3), 16),
    );
  }

  /** Returns the slices that are wide enough for a label. */
  paint(
    context: CanvasRenderingContext2D,
    block: Block,
    strips: Strip[],
    view: Span,
    cssWidth: number,
  ): WideSlice[] {
    const wide: WideSlice[] = [];
    const width = Math.round(cssWidth * devicePixelRatio);
    if (!strips.length || width < 1) return wide;
    if (this.image.width !== width || this.image.height < strips.length) {
      this.image = new ImageData(width, strips.length + 8);
      [this.scratch.width, this.scratch.height] = [width, this.image.height];
    }
    const pixels = new Uint32Array(this.image.data.buffer).fill(0);
    strips.forEach((strip, line) => {
      this.fillLine(pixels.subarray(line * width, (line + 1) * width), block, strip, view, wide);
    });
    this.scratch.getContext("2d")?.putImageData(this.image, 0, 0);
    context.imageSmoothingEnabled = false;
    strips.forEach(({ y, height }, line) => {
      context.drawImage(this.scratch, 0, line, width, 1, 0, y, cssWidth, height);
    });
    return wide;
  }

  private fillLine(line: Uint32Array, block: Block, strip: Strip, view: Span, wide: WideSlice[]) {
    const { startNs, endNs, busyThroughNs, durationNs, sort } = block;
    const colourOfSort = this.state.content.sorts.colour;
    const marked = this.markedThrough(block);
    const nsPerPixel = (view[1] - view[0]) / line.length;
    const end = block.rowStart[strip.row + 1];
    let i = firstAbove(endNs, view[0] - 1, block.rowStart[strip.row], end);
    let x = 0;
    const marks: [from: number, to: number][] = [];
    while (i < end && x < line.length) {
      x = Math.max(x, Math.floor((startNs[i] - view[0]) / nsPerPixel));
      if (x >= line.length) break;
      const right = Math.min(line.length, Math.round((endNs[i] - view[0]) / nsPerPixel));
      let next = i + 1;
      let shown = i;
      let alpha = OPAQUE;
      if (right - x <= 1) {
        // Several slices share this pixel, which is as strong as they are dense.
        next = Math.max(next, firstAbove(endNs, view[0] + (x + 1) * nsPerPixel, i, end));
        const busyNs = busyThroughNs[next - 1] - busyThroughNs[i] + durationNs[i];
        alpha = FAINTEST + (OPAQUE - FAINTEST) * Math.min(1, busyNs / nsPerPixel);
        shown = Math.min(
          next - 1,
          firstAbove(busyThroughNs, busyThroughNs[next - 1] - busyNs / 2, i, next),
        );
      }
      // A gap of one pixel tells a slice from its neighbour.
      const stop = right - x > 3 && right < line.length ? right - 1 : Math.max(right, x + 1);
      line.fill(
        ((marked ? DIMMED : alpha) << 24) | this.colours[colourOfSort[sort[shown]]],
        x,
        stop,
      );
      if (marked && marked[next - 1] > (i ? marked[i - 1] : 0))
        marks.push([x, Math.max(stop, x + LEAST_MARK_PX * devicePixelRatio)]);
      if (right - x >= WIDE_PX * devicePixelRatio) {
        wide.push({ slice: i, strip, left: x / devicePixelRatio, right: right / devicePixelRatio });
      }
      x = Math.max(right, x + 1);
      i = next;
    }
    for (const [from, to] of marks) line.fill(MARK, from, to);
  }

  /** How many highlighted slices there are up to and including each one. */
  private markedThrough(block: Block): Int32Array | null {
    const { highlight } = this.state;
    if (!highlight) return null;
    if (this.marked?.block !== block || this.marked.highlight !== highlight) {
      const through = new Int32Array(block.length);
      for (let i = 0, sum = 0; i < block.length; i++) {
        sum += highlight.sorts[block.sort[i]];
        through[i] = sum;
      }
      this.marked = { block, highlight, through };
    }
    return this.marked.through;
  }
}
