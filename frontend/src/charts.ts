// Plotly figures, in the page's theme. Plotly itself comes from the user's Python package.
import { el } from "./dom";
import type { Kernel } from "./kernel";
import { gunzip } from "./payload";
import { type Pick, sendPick } from "./picking";
import { currentTheme, followTheme } from "./theme";

type Layout = Record<string, unknown>;

export interface Figure {
  data: object[];
  layout: Layout;
}

interface Plot {
  on(
    event: "plotly_click",
    listener: (click: {
      points: { customdata?: Pick; data: { meta?: string }; x: number }[];
    }) => void,
  ): void;
  removeAllListeners(event: string): void;
}

const FONT = "system-ui, sans-serif";

export interface Plotly {
  react(element: HTMLElement, data: object[], layout: Layout, config: object): Promise<unknown>;
}

/** Fetched once per page and version, and kept apart from any other Plotly on the page. */
export function fetchPlotly(kernel: Kernel, version: string): Promise<Plotly> {
  const page = globalThis as unknown as Record<string | symbol, unknown>;
  const key = Symbol.for(`profmagic plotly ${version}`);
  if (page[key]) return Promise.resolve(page[key] as Plotly);
  return kernel.ask({ ask: "plotly" }).then(async (packed) => {
    const run = new Function("module", "exports", "define", await gunzip(packed).text());
    const [module, theirs] = [{ exports: {} }, page.Plotly];
    run.call(globalThis, module, module.exports, undefined);
    page.Plotly = theirs;
    page[key] = module.exports;
    return module.exports as Plotly;
  });
}

export function chart(plotly: Plotly, { data, layout }: Figure, parent: HTMLElement): HTMLElement {
  const element = parent.appendChild(el("div"));
  let drawn = "";
  const draw = () => {
    const theme = currentTheme();
    const key = `${theme.page} ${element.clientWidth}`;
    if (key === drawn || !element.clientWidth) return;
    drawn = key;
    const axis = (name: string) => ({
      ...(layout[name] as object),
      gridcolor: theme.grid,
      zerolinecolor: theme.line,
      automargin: true,
    });
    const themed = {
      ...layout,
      width: element.clientWidth,
      paper_bgcolor: theme.page,
      plot_bgcolor: theme.page,
      font: { color: theme.ink, family: FONT },
      hoverlabel: {
        ...(layout.hoverlabel as object),
        bgcolor: theme.panel,
        bordercolor: theme.line,
        font: { color: theme.ink, family: FONT, size: 12 },
      },
      modebar: { bgcolor: theme.page, color: theme.muted, activecolor: theme.accent },
      xaxis: axis("xaxis"),
      yaxis: axis("yaxis"),
      ...("yaxis2" in layout && { yaxis2: axis("yaxis2") }),
    };
    plotly.react(element, data, themed, { displaylogo: false, showSendToCloud: false });
    const plot = element as unknown as Plot;
    plot.removeAllListeners("plotly_click");
    plot.on("plotly_click", ({ points: [{ customdata, data, x }] }) => {
      const pick = data.meta === "time" ? { timeNs: x * 1e6 } : customdata;
      if (pick) sendPick(element, pick);
    });
  };
  new ResizeObserver(() => requestAnimationFrame(draw)).observe(element);
  followTheme(element, draw);
  return element;
}
