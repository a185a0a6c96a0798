// What profmagic/_views/payload.py sends. In a column of indexes, NONE means none or unknown.
// Text is an index into `strings`. Slices that differ only in their times share a "sort".
import type { CellContent } from "./cell/content";
import type { Column } from "./payload";

export const NONE = -1;

export type Span = [startNs: number, endNs: number];
export type Format =
  "name" | "word" | "shapes" | "dtypes" | "count" | "time" | "size" | "rate" | "percent";
export type SumName =
  "calls" | "total_ns" | "self_ns" | "self_device_ns" | "device_ns" | "delay_ns" | "delays";
/** For each sort. */
export type Sums = Record<SumName, Column>;

export interface Finding {
  id: string;
  severity: "info" | "warning" | "error";
  title: string;
  evidence: string;
  fix: string;
  span_ns?: Span;
  slice_name?: string;
}

export interface Lane {
  name: string;
  role: "lines" | "modules" | "thread" | "python" | "stream";
  device: string;
}

export interface PackedBlock {
  /** False if the shortest slices were left out. */
  complete: boolean;
  rowLengths: Column;
  idGap: Column;
  /** From the end of the slice before. */
  gapNs: Column;
  durationNs: Column;
  sort: Column;
  step: Column;
  /** The innermost line of the user's behind it. Empty without a ledger. */
  site: Column;
  childrenNs: Column;
  selfDeviceNs: Column;
  deviceNs: Column;
  sizeBytes: Column;
  operator: Column;
  launch: Column;
  forward: Column;
}

export interface TableColumn {
  key: string;
  title: string;
  format: Format;
  help: string;
  sums: SumName | null;
  /** In a narrow table the highest go first. With 0 it always shows, and with DETAIL never. */
  gives_way: number;
  /** 0 for what is usual for its format. */
  least_px: number;
  values: Column;
}

export const DETAIL = 9;

/** What a table's figures are made of. See profmagic/_views/pieces.py. */
export interface Pieces {
  row: Column;
  gapNs: Column;
  lengthNs: Column | null;
  countsWhole: boolean;
  values: Record<string, Column>;
}

export interface JobContent {
  title: string;
  noun: string;
  all: number[];
  shown: number;
  parts: Legend[];
  rows: { rank: number; label: string; value: string; us: number[] }[];
}

export interface TableContent {
  id: string;
  columns: TableColumn[];
  /** Parents come before their children. */
  parent: Column;
  sortedBy: string;
  rowOfSort: Column;
  /** By the sums of its slices. */
  followsRange: boolean;
  pieces?: Pieces[] | null;
  rowsLeftOut: number;
}

export interface Legend {
  label: string;
  help: string;
  colour: string;
}

export interface MemoryContent {
  device: string;
  absolute: boolean;
  note: string;
  timeGapNs: Column;
  allocated: Column;
  reserved: Column | null;
  /** They add up to `allocated`. Empty if the split is unknown. */
  parts: (Legend & { bytes: Column })[];
  peakNs: number;
  peakBytes: number;
  peakSlice: number;
  peakOperator: string | null;
  live: TableContent;
}

/** Some of the work, as sums for the given rows of the table of kernels, or of operators. */
export interface Part {
  label: string;
  rows: Column;
  sums: Sums;
}

export interface WorkContent {
  kindsTitle: string;
  kinds: (Part & { us: number; share: number })[];
  outsideTheSteps: string | null;
  utilisation: string | null;
  phases: (Part & { hostUs: number; deviceUs: number | null })[];
  whatIf: {
    title: string;
    rows: { label: string; us: number; value: string }[];
    refusal: string | null;
  } | null;
}

export interface Content {
  title: string;
  /** What was recorded, such as "cell" or "script". */
  subject: string;
  job: JobContent | null;
  verdict: string;
  status: string | null;
  change: string | null;
  path: string;
  openLine: string;
  otherTraces: string[];
  figures: { label: string; value: string; detail: string; help: string }[];
  findings: Finding[];
  whyNoMemory: string;
  whyNoOperators: string;
  /** Null without a ledger. All else is of the recorded steps. */
  cell: CellContent | null;
  linePieces: Pieces[] | null;
  steps: {
    areReal: boolean;
    number: Column;
    startNs: Column;
    endNs: Column;
    durationUs: Column;
    parts: (Legend & { us: Column })[];
  };
  spanNs: number;
  sliceCount: number;
  lanes: Lane[];
  laneOfRow: Column;
  colours: string[];
  legend: { label: string; colour: string; index: number }[];
  kinds: string[];
  dtypeNames: Record<string, string>;
  deviceUnknown: boolean;
  sorts: Record<
    "name" | "shapes" | "dtypes" | "owner" | "kind" | "counts" | "isUntimed" | "colour" | "note",
    Column
  >;
  block: PackedBlock;
  tables: [operators: TableContent, kernels: TableContent, modules: TableContent];
  work: WorkContent;
  listing: { source: string[]; rowOfLine: Column; table: TableContent };
  memory: MemoryContent[];
  strings: string[];
  shortNames: Record<number, string>;
}
