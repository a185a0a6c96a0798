// The pieces that the overview is made of.
import { type Child, el } from "./dom";

export function section(title: string, help: string, ...children: Child[]): HTMLElement {
  return el("section", {}, el("h3", {}, el("span", { "data-help": help }, title)), ...children);
}

export function barRow(
  label: string | Child[],
  value: string,
  pieces: HTMLElement[],
  act?: () => void,
): HTMLElement {
  const row = el(
    act ? "button" : "div",
    { ...(act && { type: "button" }), class: "bar-row" },
    el("span", {}, ...[label].flat()),
    el("span", "bar", ...pieces),
    el("span", "number", value),
  );
  if (act) row.addEventListener("click", act);
  return row;
}

export function piece(share: number, colour: string, help: string): HTMLElement {
  const made = el("i", { "data-help": help });
  made.style.width = `${share * 100}%`;
  made.style.background = colour;
  return made;
}
