// The ways in: a cell's output, the report's charts, and the two anywidgets.
import { chart, type Figure, fetchPlotly, type Plotly } from "./charts";
import type { Content, Span } from "./content";
import { el, fill } from "./dom";
import { Kernel, type WidgetModel } from "./kernel";
import { fromBase64, gunzip, unpack } from "./payload";
import type { Source, State } from "./state";
import { mount } from "./viewer";

interface Widget {
  model: WidgetModel;
  el: HTMLElement;
}

/** If this fails, the static summary stays. */
export async function upgrade(id: string, payload: string): Promise<void> {
  // One output can be on the page twice, so the script's own neighbour comes before the id.
  const neighbour = document.currentScript?.previousElementSibling;
  const host = neighbour?.matches(".profmagic") ? neighbour : findDeep(document, id);
  if (host) mount(host as HTMLElement, await unpack<Content>(fromBase64(payload)), null);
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
  fill(
    parent,
    "Waiting for the kernel. It answers once no cell is running; after a restart, run this cell again.",
  );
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
  follow(widget, async () => {
    const content = await unpack<Content>(await kernel.ask({ ask: "content" }));
    return () => {
      const [host, tab] = [el("div", "profmagic"), state?.tab];
      fill(widget.el, host);
      const mounted = mount(host, content, sourceAt(model.get("revision")));
      state = mounted;
      if (tab === "Timeline" || tab === "Operators" || tab === "Memory") mounted.showTab(tab);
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
