// The search box, which also steps through whatever else is highlighted.
import { NONE } from "../content";
import { button, el } from "../dom";
import { count, plain, searchable, wordsOf } from "../format";
import type { Highlight, State } from "../state";

export function highlightWhere(
  state: State,
  label: string,
  test: (sort: number) => boolean,
): Highlight {
  return {
    label,
    sorts: Uint8Array.from(state.content.sorts.name, (_, sort) => Number(test(sort))),
  };
}

export function highlightText(state: State, typed: string): Highlight | null {
  const { content } = state;
  const { sorts } = content;
  const words = wordsOf(typed);
  const matches = (sort: number) => {
    const text = plain(
      [
        searchable(content, "name", sorts.name[sort]),
        searchable(content, "shapes", sorts.shapes[sort]),
        searchable(content, "dtypes", sorts.dtypes[sort]),
      ].join(" "),
    );
    return words.every((word) => text.includes(word));
  };
  return words.length ? highlightWhere(state, typed.trim(), matches) : null;
}

/** Opens the timeline at the longest highlighted slice, if possible one inside `span`. */
export function showHighlighted(state: State, span = state.range): void {
  const { startNs, endNs, durationNs, id } = state.overview;
  const all = matchesIn(state, state.overview);
  const inside = all.filter((slice) => span && endNs[slice] > span[0] && startNs[slice] < span[1]);
  const among = inside.length ? inside : all;
  state.showTab("Timeline");
  if (among.length)
    state.reveal(id[among.reduce((a, b) => (durationNs[b] > durationNs[a] ? b : a))]);
}

/** The highlighted slices, in order of time. */
export function matchesIn(state: State, block: State["block"]): number[] {
  const sorts = state.highlight?.sorts;
  const found = [];
  for (let i = 0; sorts && i < block.length; i++) if (sorts[block.sort[i]]) found.push(i);
  return found.sort((a, b) => block.startNs[a] - block.startNs[b]);
}

/** `matches` are those of the present block. */
export function goToMatch(state: State, matches: number[], direction: 1 | -1): void {
  const block = state.block;
  const at = matches.indexOf(state.selected);
  const behind = matches.filter((slice) => block.startNs[slice] < state.view[0]).length;
  const next = at !== NONE ? at + direction : direction > 0 ? behind : behind - 1;
  if (matches.length && (block === state.overview || (next >= 0 && next < matches.length))) {
    state.reveal(block.id[matches[(next + matches.length) % matches.length]]);
    return;
  }
  // A live viewer holds every slice only near the view; further off it knows the long ones.
  const { overview } = state;
  const nowNs = state.selected === NONE ? state.view[0] : block.startNs[state.selected];
  const far = matchesIn(state, overview);
  if (direction < 0) far.reverse();
  const beyond = far.find((slice) => (overview.startNs[slice] - nowNs) * direction > 0) ?? far[0];
  if (beyond !== undefined) state.reveal(overview.id[beyond]);
}

export class Search {
  readonly input = el("input", {
    type: "search",
    placeholder: "Find a name or shape",
    "aria-label": "Find in the timeline",
  });
  readonly elements: HTMLElement[];
  private readonly tally = el("span", { class: "tally muted", "aria-live": "polite" });
  /** Worked out when first needed. */
  private matches: number[] | null = null;
  private typed: Highlight | null = null;

  constructor(private readonly state: State) {
    this.elements = [
      this.input,
      button("‹", "Previous match (Shift+Enter)", () => this.step(-1)),
      button("›", "Next match (Enter)", () => this.step(1)),
      this.tally,
    ];
    this.input.addEventListener("input", () => this.search());
    this.input.addEventListener("keydown", (event) => {
      if (event.key === "Enter" && !event.ctrlKey && !event.metaKey)
        this.step(event.shiftKey ? -1 : 1);
    });
    state.on(["highlight", "block"], () => {
      this.matches = null;
      if (state.highlight !== this.typed) this.input.value = state.highlight?.label ?? "";
    });
    state.on(["highlight", "block", "selection"], () => this.showTally());
  }

  step(direction: 1 | -1): void {
    goToMatch(this.state, this.found(), direction);
  }

  private search(): void {
    this.typed = highlightText(this.state, this.input.value);
    this.state.setHighlight(this.typed);
  }

  private found(): number[] {
    this.matches ??= matchesIn(this.state, this.state.block);
    return this.matches;
  }

  private showTally(): void {
    const { state } = this;
    const { length } = this.found();
    const at = this.found().indexOf(state.selected);
    const total = count(length) + (state.overview.complete ? "" : " shown");
    const text =
      at === NONE
        ? `${total} ${length === 1 ? "match" : "matches"}`
        : `${count(at + 1)} of ${total}`;
    this.tally.textContent = state.highlight ? text : "";
  }
}
