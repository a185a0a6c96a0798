// The viewer paints its own background: VS Code forces widgets onto white even in dark themes.

const LIGHT = {
  page: "#ffffff",
  panel: "#f5f6f8",
  ink: "#1c2128",
  muted: "#59636e",
  line: "#d5dae0",
  grid: "#eceef1",
  accent: "#0b62c4",
  tint: "#0b62c424",
  warning: "#9a6200",
  error: "#c62828",
};
export type Theme = typeof LIGHT;

const DARK: Theme = {
  page: "#16191d",
  panel: "#21252b",
  ink: "#e4e8ed",
  muted: "#9ba5b1",
  line: "#3a414a",
  grid: "#262b32",
  accent: "#6cb2ff",
  tint: "#6cb2ff30",
  warning: "#e8b04a",
  error: "#ff8a80",
};

const prefersDark = matchMedia("(prefers-color-scheme: dark)");

export function currentTheme(): Theme {
  const { body, documentElement: html } = document;
  if (body.dataset.jpThemeLight) return body.dataset.jpThemeLight === "false" ? DARK : LIGHT;
  if (html.hasAttribute("theme")) return html.getAttribute("theme") === "dark" ? DARK : LIGHT;
  if (/\bvscode-/.test(body.className))
    return /vscode-dark|contrast(?!-light)/.test(body.className) ? DARK : LIGHT;
  // A page that does not follow the system's setting is light.
  const follows = getComputedStyle(html).colorScheme.includes("dark");
  return follows && prefersDark.matches ? DARK : LIGHT;
}

export function applyTheme(element: HTMLElement, theme: Theme): void {
  for (const [name, colour] of Object.entries(theme))
    element.style.setProperty(`--${name}`, colour);
  element.style.colorScheme = theme === DARK ? "dark" : "light";
}

const CHANGED = "profmagic-theme";

/** The page holds `element` only weakly, so a cleared output is freed. */
export function followTheme(element: HTMLElement, listener: (theme: Theme) => void): void {
  element.addEventListener(CHANGED, () => listener(currentTheme()));
  watch(new WeakRef(element));
}

function watch(reference: WeakRef<HTMLElement>): void {
  const notify = () => {
    const element = reference.deref();
    if (element) element.dispatchEvent(new Event(CHANGED));
    else {
      observer.disconnect();
      prefersDark.removeEventListener("change", notify);
    }
  };
  const observer = new MutationObserver(notify);
  const attributeFilter = ["class", "theme", "data-jp-theme-light"];
  for (const each of [document.documentElement, document.body])
    observer.observe(each, { attributeFilter });
  prefersDark.addEventListener("change", notify);
}
