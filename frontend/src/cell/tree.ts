// Which lines of the user's functions show, given the calls that are open.
import { NONE } from "../content";
import type { SourceFunction, TreeContent } from "./content";

export type Row = { depth: number } & (
  | { kind: "function"; shown: SourceFunction }
  | { kind: "gap" }
  | { kind: "line"; line: number; text: string; site: number }
);

export class CallTree {
  readonly open = new Set<number>();
  private readonly callees = new Map<number, number[]>();

  constructor(readonly content: TreeContent) {
    content.caller.forEach((caller, site) => {
      this.callees.get(caller)?.push(site) ?? this.callees.set(caller, [site]);
    });
  }

  calledBy(site: number): number[] {
    return this.callees.get(site) ?? [];
  }

  isWithin(site: number, outer: number): boolean {
    let at = site;
    while (at > outer) at = this.content.caller[at];
    return at === outer;
  }

  /** The end of the path that takes the costliest line in each function. */
  hottest(): number {
    const us = this.content.ofCell[0].values;
    let site = NONE;
    while (this.calledBy(site).length) {
      const inner = this.calledBy(site).reduce((a, b) => (us[b] > us[a] ? b : a));
      if (site !== NONE && this.content.selfNs[site] / 1000 > us[inner]) break;
      site = inner;
    }
    return site;
  }

  openTo(site: number): void {
    const { caller } = this.content;
    for (let at = site; at !== NONE && caller[at] !== NONE; at = caller[at])
      this.open.add(caller[at]);
  }

  rows(caller = NONE, depth = 0): Row[] {
    return this.functionsCalledBy(caller).flatMap((sites) => {
      const shown = this.content.functions[this.content.function[sites[0]]];
      const siteAt = new Map(sites.map((site) => [this.content.line[site], site]));
      const rows: Row[] = shown.name || shown.file ? [{ kind: "function", depth, shown }] : [];
      const margin = sharedIndent(shown);
      shown.lines.forEach(([line, text], at) => {
        if (at && line > shown.lines[at - 1][0] + 1) rows.push({ kind: "gap", depth });
        const site = siteAt.get(line) ?? NONE;
        rows.push({ kind: "line", depth, line, text: text.slice(margin), site });
        if (this.open.has(site)) rows.push(...this.rows(site, depth + 1));
      });
      return rows;
    });
  }

  /** The sites of each, the costliest function first. */
  private functionsCalledBy(caller: number): number[][] {
    const us = this.content.ofCell[0].values;
    const groups = new Map<number, number[]>();
    for (const site of this.calledBy(caller)) {
      const key = this.content.function[site];
      groups.get(key)?.push(site) ?? groups.set(key, [site]);
    }
    const total = (sites: number[]) => sites.reduce((sum, site) => sum + us[site], 0);
    return [...groups.values()].sort((a, b) => total(b) - total(a));
  }
}

function sharedIndent({ lines }: SourceFunction): number {
  return Math.min(...lines.map(([, text]) => text.search(/\S/)).filter((at) => at >= 0));
}

/** Such as "line 12 of model.py, in Net.forward", as findings say it. */
export function placeOf(tree: TreeContent, site: number): string {
  const { name, file } = tree.functions[tree.function[site]];
  return `line ${tree.line[site]}${file ? ` of ${file}` : ""}${name ? `, in ${name}` : ""}`;
}

export function sourceOf(tree: TreeContent, site: number): string {
  const { lines } = tree.functions[tree.function[site]];
  return lines.find(([line]) => line === tree.line[site])?.[1].trim() ?? "";
}
