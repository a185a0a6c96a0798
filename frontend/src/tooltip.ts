import { type Child, clamp, el, fill } from "./dom";

/** Also explains any element with a `data-help`, on hover and on keyboard focus. */
export class Tooltip {
  readonly element = el("div", { class: "tooltip", role: "tooltip", hidden: "" });

  constructor(private readonly frame: HTMLElement) {
    const explain = (event: Event) => {
      const owner = (event.target as Element).closest<HTMLElement>("[data-help]");
      const help = owner?.dataset.help;
      if (!owner || !help || (event.type === "focusin" && !owner.matches(":focus-visible")))
        return this.hide();
      const box = owner.getBoundingClientRect();
      this.show({ clientX: box.left, clientY: box.bottom - 10 }, help);
    };
    for (const type of ["pointerover", "focusin"]) frame.addEventListener(type, explain);
    for (const type of ["pointerleave", "focusout", "pointerdown", "keydown"]) {
      frame.addEventListener(type, () => this.hide(), true);
    }
  }

  show(at: { clientX: number; clientY: number }, ...children: Child[]): void {
    fill(this.element, ...children);
    this.element.hidden = false;
    this.element.style.left = "0";
    const frame = this.frame.getBoundingClientRect();
    const { offsetWidth: width, offsetHeight: height } = this.element;
    const [x, y] = [at.clientX - frame.left, at.clientY - frame.top];
    const fitsBelow = y + 16 + height < frame.height;
    this.element.style.left = `${clamp(x + 10, 4, frame.width - width - 6)}px`;
    this.element.style.top = `${Math.max(4, fitsBelow ? y + 16 : y - height - 20)}px`;
  }

  hide(): void {
    this.element.hidden = true;
  }
}
