import type { Span } from "../content";
import { Surface } from "../dom";
import type { State } from "../state";
import { drawRange, toNs, toX } from "./axis";
import { type Strip, StripPainter } from "./strips";

/** The rows that best stand for the whole trace: the top ones of its fullest lanes. */
export function tellingRows(state: State, mostLanes: number, rowsPerLane: number): number[][] {
  const { lanes, laneOfRow } = state.content;
  const found = lanes.map((lane, index) => ({ lane, index, rows: [] as number[], slices: 0 }));
  laneOfRow.forEach((lane, row) => {
    found[lane].slices += state.overview.rowLengths[row];
    if (state.overview.rowLengths[row]) found[lane].rows.push(row);
  });
  const fullest = found
    .filter((each) => each.slices && ["thread", "stream"].includes(each.lane.role))
    .sort((a, b) => b.slices - a.slices);
  const stream = fullest.filter((each) => each.lane.role === "stream").slice(0, 1);
  return [...new Set([...stream, ...fullest])]
    .slice(0, mostLanes)
    .sort((a, b) => a.index - b.index)
    .map((each) => each.rows.slice(0, each.lane.role === "stream" ? 1 : rowsPerLane));
}

export function makeMinimap(state: State): Surface {
  const whole: Span = [0, state.content.spanNs];
  const rows = tellingRows(state, 4, 2).flat();
  const painter = new StripPainter(state);
  // The slices change only with the size or the highlight, so panning just copies them.
  const backdrop = document.createElement("canvas");
  let painted: unknown[] = [];

  const minimap = new Surface("Minimap of the whole recording", "minimap", (context, surface) => {
    const { width, height, canvas } = surface;
    const key = [canvas.width, state.highlight];
    if (key.some((each, index) => each !== painted[index])) {
      const pitch = Math.min(14, (height - 6) / Math.max(1, rows.length));
      const strips = rows.map(
        (row, index): Strip => ({ row, y: 3 + index * pitch, height: pitch - 1 }),
      );
      painter.paint(context, state.overview, strips, whole, width);
      [backdrop.width, backdrop.height] = [canvas.width, canvas.height];
      backdrop.getContext("2d")?.drawImage(canvas, 0, 0);
      painted = key;
    } else context.drawImage(backdrop, 0, 0, width, height);
    drawRange(context, state, surface, whole);
    const [left, right] = state.view.map((ns) => toX(whole, width, ns));
    context.fillStyle = `${state.theme.panel}b0`;
    context.fillRect(0, 0, left, height);
    context.fillRect(right, 0, width - right, height);
    context.strokeStyle = state.theme.accent;
    context.strokeRect(
      Math.min(left + 0.5, width - 3),
      0.5,
      Math.max(2, right - left - 1),
      height - 1,
    );
  });
  state.on(["view", "range", "highlight", "theme"], () => minimap.redraw());

  // A drag inside the frame moves it; a drag elsewhere draws a new one; a click centres it.
  let drag: { fromNs: number; view: Span; moves: boolean; fromX: number } | null = null;
  const timeAt = (event: PointerEvent) => toNs(whole, minimap.width, minimap.place(event)[0]);
  minimap.canvas.addEventListener("pointerdown", (event) => {
    const [fromNs, { view }] = [timeAt(event), state];
    const moves = fromNs >= view[0] && fromNs <= view[1] && view[1] - view[0] < whole[1] - 1;
    drag = { fromNs, view, moves, fromX: event.clientX };
    minimap.canvas.setPointerCapture(event.pointerId);
  });
  minimap.canvas.addEventListener("pointermove", (event) => {
    if (!drag || Math.abs(event.clientX - drag.fromX) < 3) return;
    const { fromNs, view, moves } = drag;
    const ns = timeAt(event);
    if (moves) state.setView(view[0] + ns - fromNs, view[1] + ns - fromNs);
    else state.setView(Math.min(fromNs, ns), Math.max(fromNs, ns));
  });
  minimap.canvas.addEventListener("lostpointercapture", () => {
    if (drag && drag.view === state.view) {
      const half = (state.view[1] - state.view[0]) / 2;
      state.setView(drag.fromNs - half, drag.fromNs + half);
    }
    drag = null;
  });
  return minimap;
}
