// A job's ranks side by side, and the way from one to another.
import { barRow, piece, section } from "./bars";
import { type Child, el } from "./dom";
import { duration } from "./format";
import { legendItem } from "./memory/panel";
import type { State } from "./state";

export function ranks(state: State): Child {
  const { job } = state.content;
  if (!job?.rows.length) return null;
  const longest = Math.max(...job.rows.map(({ us }) => us.reduce((a, b) => a + b, 0))) || 1;
  const bars = job.rows.map(({ rank, label, value, us }) => {
    const pieces = job.parts.map((part, at) =>
      piece(us[at] / longest, part.colour, `${part.label}: ${duration(us[at] * 1000)}`),
    );
    const isShown = rank === job.shown;
    const show = !isShown && state.ranks.has(rank) ? () => state.ranks.show(rank) : undefined;
    return barRow([isShown ? el("b", {}, `${label}, shown`) : label], value, pieces, show);
  });
  return section(
    job.title,
    `All else on this page is about one ${job.noun}. Click another to switch to it.`,
    el("div", "bars", ...bars),
    el("div", "legend", ...job.parts.map((part) => legendItem(part.colour, part.label, part.help))),
  );
}

export function rankPicker(state: State): Child {
  const { job } = state.content;
  const choices = job?.all.filter((rank) => rank === job.shown || state.ranks.has(rank)) ?? [];
  if (!job || choices.length < 2 || state.source) return null;
  const picker = el(
    "select",
    { "aria-label": `Switch ${job.noun}` },
    ...choices.map((rank) => el("option", { value: `${rank}` }, `${job.noun} ${rank}`)),
  );
  picker.value = `${job.shown}`;
  picker.addEventListener("change", () => state.ranks.show(Number(picker.value)));
  return picker;
}
