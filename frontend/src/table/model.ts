// Which rows of a table show, in which order, and with which figures.
import { type Content, NONE, type Sums, type TableColumn, type TableContent } from "../content";
import { formatted, isText, plain, searchable, wordsOf } from "../format";
import type { Column } from "../payload";

export class TableModel {
  sortedBy: TableColumn;
  isDescending = true;
  query = "";
  /** Only the innermost rows, as one list. */
  isFlat = false;
  readonly expanded = new Set<number>();
  readonly children: number[][];
  private readonly roots: number[] = [];
  private inRange: Map<TableColumn, Column> | null = null;
  private callsInRange: Column | null = null;
  private searchable: string[] | null = null;

  constructor(
    private readonly content: Content,
    readonly table: TableContent,
  ) {
    this.sortedBy = table.columns.find(({ key }) => key === table.sortedBy) ?? table.columns[0];
    this.children = Array.from(table.parent, () => []);
    table.parent.forEach((parent, row) => {
      (parent === NONE ? this.roots : this.children[parent]).push(row);
    });
  }

  values(column: TableColumn): Column {
    return this.inRange?.get(column) ?? column.values;
  }

  text(column: TableColumn, row: number): string {
    return formatted(this.content, column.format, this.values(column)[row]);
  }

  depth(row: number): number {
    const parent = this.table.parent[row];
    return parent === NONE || this.isFlat ? 0 : 1 + this.depth(parent);
  }

  isWithin(row: number, ancestor: number): boolean {
    return row !== NONE && (row === ancestor || this.isWithin(this.table.parent[row], ancestor));
  }

  unfoldHeaviest(): void {
    const order = this.comparer();
    for (let rows = this.roots; rows.length; ) {
      const [heaviest] = [...rows].sort(order);
      this.expanded.add(heaviest);
      rows = this.children[heaviest];
    }
  }

  restrictTo(sums: Sums | null, rowOfSort = this.table.rowOfSort): void {
    if (!sums) {
      this.take(null);
      return;
    }
    const { parent, columns } = this.table;
    const added = (bySort: Column, scale = 1) => {
      const byRow = new Float64Array(parent.length);
      rowOfSort.forEach((first, sort) => {
        for (let row = first; row !== NONE; row = parent[row]) byRow[row] += bySort[sort] / scale;
      });
      return byRow;
    };
    const redone: Record<string, Column> = { calls: added(sums.calls) };
    for (const { key, format, sums: name } of columns) {
      if (name) redone[key] = added(sums[name], format === "time" ? 1000 : 1);
      else if (key === "launch_delay_us") {
        const delays = added(sums.delays);
        redone[key] = added(sums.delay_ns, 1000).map((us, row) => us / delays[row]);
      }
    }
    this.take({ ...redone, ...this.ratesOf(redone) });
  }

  /** By each column's key. Other figures become unknown, rather than stay those of the whole. */
  take(redone: Record<string, Column> | null): void {
    this.callsInRange = redone?.calls ?? null;
    this.inRange = redone && new Map();
    for (const column of this.table.columns.filter(({ format }) => !isText(format))) {
      this.inRange?.set(
        column,
        Float64Array.from(column.values, (whole, row) =>
          Number.isNaN(whole) ? whole : (redone?.[column.key]?.[row] ?? Number.NaN),
        ),
      );
    }
  }

  /** Each call of one shape does the same arithmetic, so the calls tell a range's share of it. */
  private ratesOf(redone: Record<string, Column>): Record<string, Column> {
    const whole = (key: string) => this.table.columns.find((each) => each.key === key)?.values;
    const time = "device_us" in redone ? "device_us" : "total_us";
    const [rate, us, calls] = [whole("flops_per_s"), whole(time), whole("calls")];
    if (!rate || !us || !calls) return {};
    const share = (row: number) => redone.calls[row] / calls[row];
    const work = (row: number): number =>
      this.children[row].every((child) => share(child) === share(row))
        ? rate[row] * us[row] * share(row)
        : this.children[row].reduce((sum, child) => sum + (share(child) && work(child)), 0);
    return { flops_per_s: Float64Array.from(rate, (_, row) => work(row) / redone[time][row]) };
  }

  /** With `everything`, folded rows too. */
  visibleRows(everything = false): number[] {
    const { shown, matchesInside } = this.filtered();
    const order = this.comparer();
    const sorted = (rows: number[]) => rows.filter((row) => shown[row]).sort(order);
    if (this.isFlat)
      return sorted([...this.children.keys()].filter((row) => !this.children[row].length));
    const rows: number[] = [];
    const visit = (row: number) => {
      rows.push(row);
      if (everything || this.expanded.has(row) || matchesInside[row])
        sorted(this.children[row]).forEach(visit);
    };
    sorted(this.roots).forEach(visit);
    return rows;
  }

  private filtered(): { shown: Uint8Array; matchesInside: Uint8Array } {
    const { parent } = this.table;
    const words = wordsOf(this.query);
    const texts = words.length ? this.searchableTexts() : [];
    const own = Uint8Array.from(parent, (_, row) =>
      Number(
        (this.callsInRange?.[row] ?? 1) > 0 && words.every((word) => texts[row].includes(word)),
      ),
    );
    const [shown, matchesInside] = [own.slice(), new Uint8Array(parent.length)];
    for (let row = parent.length - 1; row >= 0; row--) {
      if (!shown[row] || parent[row] === NONE || own[parent[row]]) continue;
      shown[parent[row]] = 1;
      matchesInside[parent[row]] = 1;
    }
    return { shown, matchesInside };
  }

  private searchableTexts(): string[] {
    const columns = this.table.columns.filter(({ format }) => isText(format));
    this.searchable ??= Array.from(this.table.parent, (_, row) =>
      plain(
        columns
          .map(({ format, values }) => searchable(this.content, format, values[row]))
          .join(" "),
      ),
    );
    return this.searchable;
  }

  /** Unknown values come last, whichever the direction. */
  private comparer(): (a: number, b: number) => number {
    const column = this.sortedBy;
    const sign = this.isDescending ? -1 : 1;
    let keys: ArrayLike<number> = this.values(column);
    if (isText(column.format)) {
      const distinct = [...new Set(column.values)].filter((value) => value !== NONE);
      const labelled = distinct.map((value) => ({
        value,
        key: sortKey(formatted(this.content, column.format, value)),
      }));
      labelled.sort((a, b) => Number(a.key > b.key) - Number(a.key < b.key));
      const rank = new Map(labelled.map(({ value }, index) => [value, index]));
      keys = Float64Array.from(column.values, (value) => rank.get(value) ?? Number.NaN);
    }
    return (a, b) =>
      Number(Number.isNaN(keys[a])) - Number(Number.isNaN(keys[b])) ||
      sign * (keys[a] - keys[b]) ||
      a - b;
  }
}

/** So that 8×32 comes before 128×32. */
const sortKey = (text: string) =>
  text.toLowerCase().replace(/\d+/g, (digits) => digits.padStart(12, "0"));
