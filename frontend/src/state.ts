// What the user is looking at. Every panel reads it, changes it and listens to it.
import { arrowsOf, type Block, sumsIn, toBlock } from "./block";
import { type Content, NONE, type PackedBlock, type Part, type Span, type Sums } from "./content";
import { clamp } from "./dom";
import { formatted } from "./format";
import { currentTheme, type Theme } from "./theme";

/** The kernel, for a live viewer. */
export interface Source {
  detail(span: Span, pinned: number): Promise<PackedBlock>;
  sums(span: Span): Promise<Sums>;
}

/** The job's other ranks that can be shown in this one's place. */
export interface Ranks {
  has(rank: number): boolean;
  show(rank: number): void;
}

export type Change =
  "view" | "block" | "selection" | "range" | "sums" | "highlight" | "theme" | "tab" | "site";

export interface Highlight {
  label: string;
  /** 1 for each sort of slice that stands out. */
  sorts: Uint8Array;
}

const LEAST_SPAN_NS = 50;
const SETTLE_MS = 120;

export const shapesTab = ({ tables: [, kernels] }: Content) =>
  kernels.parent.length ? "Kernel shapes" : "Shapes";

export class State {
  /** The longest slices of the whole trace. */
  readonly overview: Block;
  /** The slices that the timeline shows. */
  block: Block;
  view: Span;
  selected = NONE;
  arrows: [from: number, to: number][] = [];
  range: Span | null = null;
  rangeSums: Sums | null = null;
  /** The kind or phase that the table of shapes is narrowed to. */
  part: Part | null = null;
  highlight: Highlight | null = null;
  theme: Theme = currentTheme();
  tab = "Overview";
  /** The chosen line, in the tree of the user's functions. */
  site = NONE;
  /** Set while the kernel cannot be reached. */
  problem = "";
  private readonly listeners: [Change[], () => void][] = [];
  private fetched: Span | null = null;
  private timer = 0;

  constructor(
    readonly content: Content,
    readonly source: Source | null,
    readonly ranks: Ranks = { has: () => false, show: () => {} },
  ) {
    this.overview = toBlock(content.block);
    this.block = this.overview;
    this.view = [0, content.spanNs];
  }

  on(changes: Change[], listener: () => void): void {
    this.listeners.push([changes, listener]);
  }

  emit(change: Change): void {
    for (const [changes, listener] of this.listeners) if (changes.includes(change)) listener();
  }

  nameOf(sort: number): string {
    return formatted(this.content, "name", this.content.sorts.name[sort]);
  }

  kindOf(sort: number): string {
    return this.content.kinds[this.content.sorts.kind[sort]];
  }

  get selectedId(): number {
    return this.selected === NONE ? NONE : this.block.id[this.selected];
  }

  get sumsAreExact(): boolean {
    return this.overview.complete || (this.source !== null && !this.problem);
  }

  showTab(tab: string): void {
    this.tab = tab;
    this.emit("tab");
  }

  showSite(site: number): void {
    this.site = site;
    this.showTab("Lines");
    this.emit("site");
  }

  setView(startNs: number, endNs: number): void {
    const total = this.content.spanNs;
    const length = clamp(endNs - startNs, Math.min(LEAST_SPAN_NS, total), total);
    const start = clamp((startNs + endNs - length) / 2, 0, total - length);
    this.view = [start, start + length];
    this.emit("view");
    this.fetchDetailSoon();
  }

  zoom(factor: number, aboutShare: number): void {
    const [start, end] = this.view;
    const length = Math.max((end - start) * factor, LEAST_SPAN_NS);
    const about = start + (end - start) * aboutShare;
    this.setView(about - length * aboutShare, about + length * (1 - aboutShare));
  }

  pan(share: number): void {
    const shift = (this.view[1] - this.view[0]) * share;
    this.setView(this.view[0] + shift, this.view[1] + shift);
  }

  frame([startNs, endNs]: Span, margin = 0.04): void {
    const room = (endNs - startNs) * margin;
    this.setView(startNs - room, endNs + room);
  }

  select(slice: number): void {
    this.pin(slice);
    this.fetched = null;
    this.emit("selection");
    this.fetchDetailSoon();
  }

  /** Selects a slice of the overview or the present block by its id, and brings it into view. */
  reveal(id: number): void {
    if (!this.block.id.includes(id)) this.replaceBlock(this.overview);
    const slice = this.block.id.indexOf(id);
    if (slice === NONE) return;
    // In this order: with nothing selected, moving the view may replace the block.
    this.select(slice);
    this.frame([this.block.startNs[slice], this.block.endNs[slice]], 3);
  }

  showPart(part: Part): void {
    this.setRange(null);
    this.part = part;
    this.emit("sums");
    this.showTab(shapesTab(this.content));
  }

  setHighlight(highlight: Highlight | null): void {
    this.highlight = highlight;
    this.emit("highlight");
  }

  /** Returns whether there was anything to clear. */
  clearSelection(): boolean {
    if (this.selected === NONE && !this.range && !this.highlight && !this.part) return false;
    this.select(NONE);
    this.setRange(null);
    this.setHighlight(null);
    return true;
  }

  /** While a drag goes on, the range is only drawn. */
  setRange(range: Span | null, isFinal = true): void {
    this.range = range;
    this.part = null;
    this.rangeSums = null;
    this.emit("range");
    if (!isFinal) return;
    const finish = (sums: Sums | null) => {
      if (this.range !== range) return;
      this.rangeSums = sums;
      this.emit("sums");
    };
    const ownSums = () => range && sumsIn(this.overview, this.content.sorts.counts, range);
    if (!range || !this.source || this.overview.complete) finish(ownSums());
    else this.ask(this.source.sums(range)).then((sums) => finish(sums ?? ownSums()));
  }

  private pin(slice: number): void {
    this.selected = slice;
    this.arrows = slice === NONE ? [] : arrowsOf(this.block, this.content.laneOfRow, slice);
  }

  private replaceBlock(block: Block): void {
    const id = this.selectedId;
    this.block = block;
    this.pin(id === NONE ? NONE : block.id.indexOf(id));
    this.emit("block");
  }

  private fetchDetailSoon(): void {
    const { source, fetched } = this;
    if (!source || this.overview.complete) return;
    // What was asked for an earlier view would not cover this one.
    clearTimeout(this.timer);
    this.timer = 0;
    const [start, end] = this.view;
    const isInside = fetched && start >= fetched[0] && end <= fetched[1];
    if (isInside && (this.block.complete || end - start > (fetched[1] - fetched[0]) / 3)) return;
    // Coarse slices are better than a gap while the kernel answers.
    if (fetched && !isInside && this.selected === NONE) {
      this.fetched = null;
      this.replaceBlock(this.overview);
    }
    const timer = setTimeout(async () => {
      const span: Span = [start - (end - start) / 4, end + (end - start) / 4];
      const packed = await this.ask(source.detail(span, this.selectedId));
      if (!packed || timer !== this.timer) return;
      this.fetched = span;
      this.replaceBlock(toBlock(packed));
    }, SETTLE_MS);
    this.timer = timer;
  }

  private async ask<T>(question: Promise<T>): Promise<T | null> {
    try {
      const answer = await question;
      this.problem = "";
      return answer;
    } catch (error) {
      this.problem = (error as Error).message;
      this.emit("block");
      return null;
    }
  }
}
