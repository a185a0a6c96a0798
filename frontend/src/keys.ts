// Which keys the viewer takes. All others, such as Ctrl+S and Shift+Enter, reach the notebook.
import type { State } from "./state";

const MOVING = /^(Enter| |Tab|Arrow.*|Page.*|Home|End)$/;
const ON_A_CHART = /^[wasdf0/]$/i;

export const hasModifier = (event: KeyboardEvent) =>
  event.ctrlKey || event.metaKey || event.altKey || event.shiftKey;

const chartIn = (frame: HTMLElement) =>
  frame.querySelector<HTMLElement>(
    ".body > :not([hidden]).timeline, .body > :not([hidden]) .charts",
  );

function isOurs(event: KeyboardEvent, frame: HTMLElement): boolean {
  const target = event.composedPath()[0] as HTMLElement;
  const isTyping = target.matches("input[type=search], select");
  if (event.ctrlKey || event.metaKey || event.altKey)
    return isTyping && /^([acvxyz]|Arrow.*|Backspace|Delete)$/i.test(event.key);
  if (event.key === "Enter" && event.shiftKey) return target.matches(".timeline input");
  if (isTyping || event.key === "Escape" || MOVING.test(event.key)) return true;
  return ON_A_CHART.test(event.key) && chartIn(frame) !== null;
}

/** Esc clears what is selected. With nothing to clear, it hands the keyboard to the notebook. */
function clearOrLeave(host: HTMLElement, state: State, target: HTMLElement): void {
  if (target instanceof HTMLInputElement && target.type === "search" && target.value) return;
  if (state.clearSelection()) return;
  target.blur();
  host.closest<HTMLElement>(".jp-Cell, .cell")?.focus({ preventScroll: true });
}

export function shareKeys(host: HTMLElement, frame: HTMLElement, state: State): void {
  // JupyterLab may look at a key before it reaches us, and then honours only this attribute.
  const mark = (event: KeyboardEvent) => {
    host.toggleAttribute("data-lm-suppress-shortcuts", isOurs(event, frame));
  };
  frame.addEventListener("focusin", () => window.addEventListener("keydown", mark, true));
  frame.addEventListener("focusout", () => window.removeEventListener("keydown", mark, true));
  for (const type of ["keydown", "keypress", "keyup"] as const) {
    frame.addEventListener(type, (event) => isOurs(event, frame) && event.stopPropagation());
  }
  frame.addEventListener("keydown", (event) => {
    const [target, chart] = [event.target as HTMLElement, chartIn(frame)];
    if (!isOurs(event, frame)) return;
    if (event.key === "Escape") clearOrLeave(host, state, target);
    else if (
      ON_A_CHART.test(event.key) &&
      !target.matches("input, select") &&
      !chart?.contains(target)
    ) {
      event.preventDefault();
      chart?.dispatchEvent(new KeyboardEvent("keydown", { key: event.key }));
    }
  });
  // A double click must not begin to edit the cell.
  frame.addEventListener("dblclick", (event) => event.stopPropagation());
}
