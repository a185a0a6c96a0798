// Quantities as people read them; profmagic/_trace/wording.py says them the same way.
import { type Content, type Format, NONE } from "./content";

export const UNKNOWN = "–";

function scaled(value: number, base: number, units: string[]): string {
  let unit = 0;
  let rest = value;
  while (Math.abs(rest) >= 999.5 && unit < units.length - 1) {
    rest /= base;
    unit++;
  }
  const size = Math.abs(rest);
  const digits = size >= 99.95 || size === 0 || units[unit] === "B" ? 0 : size >= 9.995 ? 1 : 2;
  const text = size >= 999.5 ? count(Math.round(rest)) : rest.toFixed(digits);
  return `${text} ${units[unit]}`;
}

export const duration = (ns: number) => scaled(ns / 1000, 1000, ["µs", "ms", "s"]);
export const size = (bytes: number) =>
  scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB", "PiB"]);
export const count = (value: number) => value.toLocaleString("en-US");
export const counted = (value: number, noun: string) =>
  `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (share: number) =>
  share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`;

const RATES = ["", "k", "M", "G", "T", "P"].map((prefix) => `${prefix}FLOP/s`);

/** A time on the axis, with as many digits as tell it from one `stepNs` away. */
export function instant(ns: number, stepNs: number): string {
  const [unit, scale] =
    stepNs >= 1e8 ? ["s", 1e9] : ns >= 1e6 || stepNs >= 1e5 ? ["ms", 1e6] : ["µs", 1e3];
  const digits = Math.max(0, Math.min(9, Math.ceil(Math.log10(scale / stepNs) - 1e-9)));
  return `${(ns / scale).toFixed(digits)} ${unit}`;
}

export function shapes(text: string): string {
  if (!text.startsWith("[")) return text;
  const tensors = [...text.matchAll(/\[(\d[\d, ]*)\]/g)];
  return tensors.map((match) => match[1].replaceAll(", ", "×")).join(", ") || "no dimensions";
}

/** The form in which a query and a text are compared: 8×32, 8 x 32 and [8, 32] are all 8x32. */
export const plain = (text: string) =>
  text
    .toLowerCase()
    .replace(/(?:torch\.size\()?[[(](\d+(?:, *\d+)*),?[\])]\)?/g, (_, sizes) =>
      sizes.replace(/, */g, "x"),
    )
    .replace(/(?<=\d) *[×x] *(?=\d)/g, "x")
    .replaceAll("×", "x");

/** A text matches if it has them all. A name that was printed with "…" is two words. */
export const wordsOf = (query: string) =>
  plain(query)
    .split(/[\s,…·[\]()]+/)
    .filter(Boolean);

/** A name is found in full, and as it is shown. */
export const searchable = (content: Content, format: Format, value: number) =>
  value === NONE
    ? ""
    : `${formatted(content, format, value)} ${format === "name" ? content.strings[value] : ""}`;

function dtypes(text: string, names: Record<string, string>): string {
  const types = [...text.matchAll(/"([^"]+)"/g)].map((match) => match[1]);
  const known = types.filter((each) => Object.hasOwn(names, each)).map((each) => names[each]);
  return [...new Set(known)].join(", ");
}

export const isText = (format: Format) => ["name", "word", "shapes", "dtypes"].includes(format);

export function formatted(content: Content, format: Format, value: number): string {
  if (isText(format) ? value === NONE : Number.isNaN(value)) return UNKNOWN;
  switch (format) {
    case "name":
      return content.shortNames[value] ?? content.strings[value];
    case "word":
      return content.strings[value];
    case "shapes":
      return shapes(content.strings[value]);
    case "dtypes":
      return dtypes(content.strings[value], content.dtypeNames) || UNKNOWN;
    case "count":
      return count(value);
    case "time":
      return duration(value * 1000);
    case "size":
      return size(value);
    case "rate":
      return scaled(value, 1000, RATES);
    case "percent":
      return `${Math.round(value)}%`;
  }
}
