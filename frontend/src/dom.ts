// Text only ever reaches the page as text nodes, so no name can become markup.

export type Child = Node | string | null | false | undefined;

export function el<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Record<string, string> | string = {},
  ...children: Child[]
): HTMLElementTagNameMap[Tag] {
  const element = document.createElement(tag);
  const all = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(all)) element.setAttribute(name, value);
  fill(element, ...children);
  return element;
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...children.filter((child): child is Node | string => Boolean(child)));
}

export function button(text: string, help: string, act: () => void, kind = ""): HTMLButtonElement {
  const made = el("button", { type: "button", class: kind, "data-help": help }, text);
  if (text.length <= 2) made.setAttribute("aria-label", help);
  made.addEventListener("click", act);
  return made;
}

export function swatch(colour: string): HTMLElement {
  const made = el("i", "swatch");
  made.style.background = colour;
  return made;
}

export const clamp = (value: number, low: number, high: number) =>
  Math.max(low, Math.min(high, value));

/** A canvas that keeps its pixels in step with its size on the page. It draws in CSS pixels. */
export class Surface {
  readonly canvas: HTMLCanvasElement;
  width = 0;
  height = 0;
  private isQueued = false;

  constructor(
    label: string,
    className: string,
    private readonly paint: (context: CanvasRenderingContext2D, surface: Surface) => void,
  ) {
    this.canvas = el("canvas", { class: className, role: "img", "aria-label": label });
    // Also fires when a hidden tab or a cell scrolled out of view comes back.
    new ResizeObserver(([{ contentRect }]) => {
      [this.width, this.height] = [contentRect.width, contentRect.height];
      this.draw();
    }).observe(this.canvas);
    this.canvas.addEventListener("contextrestored", () => this.redraw());
  }

  redraw(): void {
    if (this.isQueued || !this.width) return;
    this.isQueued = true;
    requestAnimationFrame(() => {
      this.isQueued = false;
      this.draw();
    });
  }

  place(event: MouseEvent): [x: number, y: number] {
    const box = this.canvas.getBoundingClientRect();
    return [event.clientX - box.left, event.clientY - box.top];
  }

  private draw(): void {
    const context = this.canvas.getContext("2d");
    if (!context || this.width < 1 || this.height < 1) return;
    const [width, height] = [this.width, this.height].map((each) =>
      Math.round(each * devicePixelRatio),
    );
    if (this.canvas.width !== width) this.canvas.width = width;
    if (this.canvas.height !== height) this.canvas.height = height;
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, this.width, this.height);
    context.font = "11px system-ui, sans-serif";
    context.textBaseline = "middle";
    this.paint(context, this);
  }
}
