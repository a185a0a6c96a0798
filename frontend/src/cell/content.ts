// What profmagic/_views/cell/content.py sends. A "site" is a row of the tree: a line of the user's,
// as reached by one chain of calls.
import type { Legend, TableColumn } from "../content";
import type { Column } from "../payload";

export interface SourceFunction {
  /** Null outside any function. */
  name: string | null;
  /** Null for the profiled cell. */
  file: string | null;
  /** In order. Those far from any that ran are left out. */
  lines: [line: number, text: string][];
}

export interface TreeContent {
  functions: SourceFunction[];
  /** Callers come before the sites that they call. */
  caller: Column;
  function: Column;
  line: Column;
  selfNs: Column;
  idleNs: Column;
  estimatedNs: Column;
  onlyWaits: Column;
  /** These and `ofWindow` include what a line calls. */
  ofCell: [time: TableColumn, calls: TableColumn];
  ofWindow: TableColumn[];
  leftOut: number;
  followsFunctions: boolean;
}

export interface Track {
  label: string;
  unit: "bytes" | "cores" | "share";
  colour: string;
  values: Column;
  overall: string;
  top: number;
}

export interface CourseContent {
  spanNs: number;
  /** A bar stands for `count` steps, from step `number` on. */
  steps: Record<
    | "number"
    | "count"
    | "startNs"
    | "endNs"
    | "meanNs"
    | "dataNs"
    | "longestNs"
    | "hasStall"
    | "isRecorded",
    Column
  >;
  topNs: number;
  paceNs: number | null;
  colours: Record<"step" | "data" | "stall" | "recorded", string>;
  parts: Legend[];
  /** The columns cut the span into equal pieces. A track has a value for each. */
  partOfColumn: Column;
  siteOfColumn: Column;
  tracks: Track[];
}

export interface CellContent {
  /** The cell's time without profiling. */
  ownUs: number;
  wallUs: number;
  account: (Legend & { us: number; share: string })[];
  firstFinding: number | null;
  /** For each of the content's findings. */
  findings: { site: number; place: string | null; source: string | null; saving: string | null }[];
  topLines: {
    site: number;
    place: string;
    source: string;
    us: number;
    share: string;
    note: string | null;
  }[];
  course: CourseContent;
  tree: TreeContent;
  window: { title: string; verdict: string } | null;
}
