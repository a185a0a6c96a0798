// What a view says about the selected range.
import { button, type Child } from "./dom";
import { duration } from "./format";
import type { State } from "./state";

export const rangeWords = ({ range }: State) =>
  range ? `the selected ${duration(range[1] - range[0])}` : "";

export const clearButton = (state: State) =>
  button("Clear", "Show the whole recording again (Esc)", () => state.setRange(null), "link");

/** For a view that this recording has too much or too little detail to narrow. */
export const notNarrowed = (state: State): Child[] =>
  state.range
    ? [
        `These figures cover the whole recording, not only ${rangeWords(state)}. `,
        clearButton(state),
      ]
    : [];
