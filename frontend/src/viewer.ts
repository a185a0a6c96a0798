// The frame: header, tabs and footer. The same viewer serves a cell, the widget and a report.
import { functionsPanel } from "./cell/lines";
import type { Content } from "./content";
import { button, el, fill } from "./dom";
import { shareKeys } from "./keys";
import { linesPanel } from "./listing";
import { memoryPanel } from "./memory/panel";
import { overviewPanel } from "./overview";
import { onPick } from "./picking";
import { rankPicker } from "./ranks";
import { type Ranks, type Source, State, shapesTab } from "./state";
import cellCss from "./styles/cell.css";
import frameCss from "./styles/frame.css";
import overviewCss from "./styles/overview.css";
import tablesCss from "./styles/tables.css";
import timelineCss from "./styles/timeline.css";
import { TableView } from "./table/view";
import { applyTheme, followTheme } from "./theme";
import { timelinePanel } from "./timeline/panel";
import { Tooltip } from "./tooltip";

function copyable(text: string, label: string): HTMLElement[] {
  const code = el("code", {}, text);
  const copy = button(
    "Copy",
    `Copy ${label}`,
    async () => {
      // Sandboxed frames have no clipboard. Selected text can still be copied by hand.
      getSelection()?.selectAllChildren(code);
      const copied = await navigator.clipboard?.writeText(text).then(
        () => true,
        () => false,
      );
      copy.textContent = copied ? "Copied" : "Press Ctrl+C";
      setTimeout(() => fill(copy, "Copy"), 2000);
    },
    "link",
  );
  return [code, copy];
}

function header(state: State): HTMLElement {
  const { content } = state;
  const figures = content.figures.map(({ label, value, detail, help }) =>
    el(
      "div",
      { class: "figure", "data-help": help },
      el("span", "muted", label),
      el("b", {}, value),
      el("span", "muted", detail),
    ),
  );
  return el(
    "header",
    {},
    el(
      "div",
      "verdict",
      el("b", {}, content.verdict),
      el("span", "spacer"),
      el("span", "muted title", content.title),
      rankPicker(state),
    ),
    content.status &&
      el("div", "status", `${content.status.replace(/\.$/, "")}. This is what was recorded.`),
    content.change && el("div", "change", content.change),
    el("div", "figures", ...figures),
    el("div", "path", el("span", "muted", "Path"), ...copyable(content.path, "the path")),
  );
}

function panelMakers(state: State, tooltip: Tooltip): Record<string, () => HTMLElement> {
  const [operators, kernels, modules] = state.content.tables;
  const hasKernels = kernels.parent.length > 0;
  const whyEmpty = state.content.whyNoOperators;
  const tableOr = (isEmpty: boolean, make: () => TableView) => () =>
    isEmpty ? el("div", "panel empty", whyEmpty) : make().element;
  const shapesNote = hasKernels
    ? "Click a row to open it into its kernels, and for its details."
    : "No device kernels were recorded, so these are the host's operators.";
  const { cell, listing } = state.content;
  const Overview = () => overviewPanel(state, tooltip);
  const lines = cell?.tree.line.length
    ? { Lines: () => functionsPanel(state, cell) }
    : listing.table.parent.length > 0 && { Lines: () => linesPanel(state) };
  if (cell && !cell.window) return { Overview, ...lines };
  return {
    Overview,
    // The tabs about the whole cell come before those about the recorded steps.
    ...(cell && lines),
    Timeline: () => timelinePanel(state, tooltip),
    ...lines,
    ...(modules.parent.length > 0 && {
      Modules: () =>
        new TableView(state, modules, {
          unfolded: true,
          inRange: ": the whole calls that overlap it, with their backward passes",
          note: "Each figure includes the modules inside. Compiled code counts as one module.",
        }).element,
    }),
    Operators: tableOr(
      !operators.parent.length,
      () =>
        new TableView(state, operators, {
          note: "Click a row to see its shapes, and to highlight it in the timeline.",
        }),
    ),
    [shapesTab(state.content)]: tableOr(
      !hasKernels && !operators.parent.length,
      () =>
        new TableView(state, hasKernels ? kernels : operators, {
          flat: !hasKernels,
          followsPart: true,
          grouping: hasKernels ? "Group by operator and shape" : "Group by operator",
          note: shapesNote,
        }),
    ),
    Memory: () => memoryPanel(state, tooltip),
  };
}

function tabbed(state: State, makers: Record<string, () => HTMLElement>): HTMLElement[] {
  const names = Object.keys(makers);
  const panels = new Map<string, HTMLElement>();
  const body = el("div", { class: "body", role: "tabpanel" });
  const tabs = names.map((name) => {
    const tab = el("button", { type: "button", role: "tab" }, name);
    tab.addEventListener("click", () => state.showTab(name));
    return tab;
  });
  const list = el("div", { role: "tablist" }, ...tabs);
  const { cell, steps } = state.content;
  if (cell)
    tabs[names.indexOf("Timeline")]?.before(
      el("span", "scope muted", steps.areReal ? "Recorded steps:" : "Recording:"),
    );
  list.addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!by) return;
    const next = (names.indexOf(state.tab) + by + names.length) % names.length;
    state.showTab(names[next]);
    tabs[next].focus();
  });
  const panelOf = (name: string) => {
    const panel = panels.get(name) ?? body.appendChild(makers[name]());
    panels.set(name, panel);
    return panel;
  };
  const show = () => {
    if (!makers[state.tab]) state.tab = names[0];
    const hadFocus = body.matches(":focus-within");
    const shown = panelOf(state.tab);
    for (const panel of panels.values()) panel.hidden = panel !== shown;
    names.forEach((name, index) => {
      tabs[index].setAttribute("aria-selected", `${name === state.tab}`);
      tabs[index].tabIndex = name === state.tab ? 0 : -1;
    });
    // Otherwise the focus would fall back to the notebook, along with the next key.
    if (hadFocus)
      (shown.tabIndex ? tabs[names.indexOf(state.tab)] : shown).focus({ preventScroll: true });
  };
  state.on(["tab"], show);
  if (makers.Timeline) panelOf("Timeline"); // It follows highlights and selections from the start.
  show();
  return [list, body];
}

/** Styles stay inside a shadow root, so the page and the viewer cannot disturb each other.
 * `before` is the viewer of another rank or run that this one replaces. */
export function mount(
  host: HTMLElement,
  content: Content,
  source: Source | null,
  ranks: Ranks,
  before: State | null,
): State {
  const state = new State(content, source, ranks);
  const frame = el("div", { class: "viewer", tabindex: "-1" });
  const tooltip = new Tooltip(frame);
  fill(
    frame,
    header(state),
    ...tabbed(state, panelMakers(state, tooltip)),
    !source &&
      el(
        "footer",
        "path",
        el("span", "muted", "Live workbench"),
        ...copyable(content.openLine, "this line, to run in a cell"),
      ),
    tooltip.element,
  );
  applyTheme(frame, state.theme);
  followTheme(frame, (theme) => {
    if (theme === state.theme) return;
    state.theme = theme;
    applyTheme(frame, theme);
    state.emit("theme");
  });
  shareKeys(host, frame, state);
  onPick(host, state);
  (host.shadowRoot ?? host.attachShadow({ mode: "open" })).replaceChildren(
    el("style", {}, frameCss, overviewCss, timelineCss, tablesCss, cellCss),
    frame,
  );
  if (before)
    state.showTab(before.tab === shapesTab(before.content) ? shapesTab(content) : before.tab);
  return state;
}
