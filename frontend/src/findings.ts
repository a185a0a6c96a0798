import { type Finding, NONE } from "./content";
import { button, type Child, el } from "./dom";
import type { State } from "./state";
import { highlightWhere, showHighlighted } from "./timeline/search";

function showEvidence(state: State, { slice_name: name, span_ns: span }: Finding): void {
  const { strings, sorts } = state.content;
  state.setRange(span && !name ? span : null);
  state.setHighlight(
    name ? highlightWhere(state, name, (sort) => strings[sorts.name[sort]] === name) : null,
  );
  showHighlighted(state, span);
  if (span) state.frame(span, 0.5);
}

function withCode(text: string): Child[] {
  return text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? el("code", {}, part) : part));
}

function lineAndSaving(state: State, index: number): Child {
  const about = state.content.cell?.findings[index];
  if (!about || !(about.place || about.saving)) return null;
  const { site, place, source, saving } = about;
  const link = (text: string) =>
    site === NONE ? text : button(text, "Go to the line", () => state.showSite(site), "link");
  return el(
    "div",
    "lead",
    place && el("span", {}, "On ", link(place), source && ": ", el("code", {}, source)),
    saving && el("b", {}, saving),
  );
}

function card(state: State, index: number): HTMLElement {
  const finding = state.content.findings[index];
  return el(
    "div",
    `finding ${finding.severity}`,
    el(
      "div",
      "heading",
      el("span", "severity", finding.severity),
      el("b", {}, finding.title),
      (finding.span_ns || finding.slice_name) &&
        button(
          "Show in timeline",
          "Go to the evidence in the timeline",
          () => showEvidence(state, finding),
          "link",
        ),
      el("span", "spacer"),
      el("code", "muted", finding.id),
    ),
    lineAndSaving(state, index),
    el("div", {}, ...withCode(finding.evidence)),
    el("div", "muted", "→ ", ...withCode(finding.fix)),
  );
}

export function findingCards(state: State, indexes: number[]): Child {
  return indexes.length > 0 && el("div", "findings", ...indexes.map((at) => card(state, at)));
}
