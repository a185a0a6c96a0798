// The ways in: a cell's output, the report's charts, and the two anywidgets.
import { chart, type Figure, fetchPlotly, type Plotly } from "./charts";
import type { Content, Span } from "./content";
import { el, fill } from "./dom";
import { Kernel, type WidgetModel } from "./kernel";
import { fromBase64, gunzip, unpack } from "./payload";
import type { Source, State } from "./state";
import { mount } from "./viewer";

const BUSY = "Waiting for the kernel. It answers once no cell is running.";
const PATIENCE_MS = 400;

interface Widget {
  model: WidgetModel;
  el: HTMLElement;
}

/** `others` are a job's other ranks. If this fails, the static summary stays. */
export async function upgrade(id: string, payload: string, others: Record<number, string> = {}) {
  // One output can be on the page twice, so the script's own neighbour comes before the id.
  const neighbour = document.currentScript?.previousElementSibling;
  const host = neighbour?.matches(".profmagic") ? neighbour : findDeep(document, id);
  if (!host) return;
  let state: State | null = null;
  const show = async (packed: string) => {
    const content = await unpack<Content>(fromBase64(packed));
    if (content.job) others[content.job.shown] = packed;
    const ranks = {
      has: (rank: number) => rank in others,
      show: (rank: number) => show(others[rank]),
    };
    state = mount(host as HTMLElement, content, null, ranks, state);
  };
  await show(payload);
}

/** VS Code puts each output into a shadow root. */
function findDeep(root: Document | ShadowRoot, id: string): Element | null {
  let found: Element | null = root.getElementById(id);
  for (const each of found ? [] : root.querySelectorAll("*")) {
    found ??= each.shadowRoot && findDeep(each.shadowRoot, id);
  }
  return found;
}

export function drawCharts(id: string, figures: Figure[]): void {
  const { Plotly } = globalThis as unknown as { Plotly: Plotly };
  for (const figure of figures) chart(Plotly, figure, document.getElementById(id) as HTMLElement);
}

/** Runs `load` now and at each new revision. It returns how to show what it fetched. */
function follow({ model, el: parent }: Widget, load: () => Promise<() => void>): void {
  const refresh = async () => {
    const revision = model.get("revision");
    parent.style.opacity = "0.6";
    const show = await load().catch(
      (error) => () => fill(parent, `This could not be shown: ${error.message}`),
    );
    if (revision !== model.get("revision")) return;
    parent.style.opacity = "";
    show();
  };
  fill(parent, `${BUSY} After a restart, run this cell again.`);
  model.on("change:revision", refresh);
  refresh();
}

export function renderViewer(widget: Widget): void {
  const { model } = widget;
  const kernel = new Kernel(model);
  const sourceAt = (revision: unknown): Source => ({
    detail: async (spanNs, pinned) =>
      unpack(await kernel.ask({ ask: "detail", revision, spanNs, pinned })),
    sums: async (spanNs) => unpack(await kernel.ask({ ask: "sums", revision, spanNs })),
  });
  let state: State | null = null;
  const rangeUs = () => state?.range?.map((ns) => ns / 1000) ?? null;
  const tell = (name: string, value: unknown) => {
    if (JSON.stringify(value) === JSON.stringify(model.get(name))) return;
    model.set(name, value);
    model.save_changes();
  };
  const takeRange = () => {
    const asked = model.get("selected_range") as number[] | null;
    if (JSON.stringify(asked) !== JSON.stringify(rangeUs()))
      state?.setRange(asked && (asked.map((us) => us * 1000) as Span));
  };
  model.on("change:selected_range", takeRange);

  // A kernel that is running a cell hears the controls only afterwards.
  const waiting = el("div", { role: "status", hidden: "" }, BUSY);
  waiting.style.cssText = "padding:4px 10px;background:#e69f0030;border-left:3px solid #e69f00";
  const askForAttention = async () => {
    const timer = setTimeout(() => waiting.toggleAttribute("hidden", false), PATIENCE_MS);
    await kernel.ask({ ask: "attention" });
    clearTimeout(timer);
    waiting.hidden = true;
  };
  const onControl = ({ target }: Event) => {
    if ((target as Element).closest("select, button")) askForAttention();
  };
  const watchControls = () => {
    for (const type of ["change", "click"])
      widget.el.closest(".profmagic-workbench")?.addEventListener(type, onControl);
  };
  const ranks = {
    has: () => true,
    show: (rank: number) => {
      tell("asked_rank", rank);
      askForAttention();
    },
  };
  follow(widget, async () => {
    const content = await unpack<Content>(await kernel.ask({ ask: "content" }));
    return () => {
      const host = el("div", "profmagic");
      fill(widget.el, waiting, host);
      const mounted = mount(host, content, sourceAt(model.get("revision")), ranks, state);
      state = mounted;
      // The ordinary output above stood in for this one, and will again once the kernel is gone.
      findDeep(document, model.get("stand_in") as string)?.remove();
      watchControls();
      takeRange();
      mounted.on(["selection"], () => tell("selected_slice", mounted.selectedId));
      mounted.on(["sums"], () => tell("selected_range", rangeUs()));
    };
  });
}

export function renderChart(widget: Widget): void {
  const kernel = new Kernel(widget.model);
  follow(widget, async () => {
    const plotly = await fetchPlotly(kernel, widget.model.get("plotly_version") as string);
    const figure: Figure = await gunzip(await kernel.ask({ ask: "figure" })).json();
    return () => {
      fill(widget.el);
      chart(plotly, figure, widget.el);
    };
  });
}
