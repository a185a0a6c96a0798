// The overview's sections on the kinds of work, the phases, and what a change would gain.
import { barRow, piece, section } from "./bars";
import { type Child, el } from "./dom";
import { duration, percent } from "./format";
import { legendItem } from "./memory/panel";
import type { State } from "./state";

const DEVICE = "#0072b2";
const HOST = "#e69f00";

export function kinds(state: State, overSteps: string): Child {
  const { kinds, kindsTitle, outsideTheSteps, utilisation } = state.content.work;
  if (!kinds.length) return null;
  const bars = kinds.map((kind) =>
    barRow(
      kind.label,
      `${duration(kind.us * 1000)} (${percent(kind.share)})`,
      [piece(kind.share / kinds[0].share, DEVICE, kind.label)],
      () => state.showPart(kind),
    ),
  );
  return section(
    kindsTitle + overSteps,
    "Click a kind to list its work.",
    el("div", "bars", ...bars),
    outsideTheSteps && el("div", "legend", outsideTheSteps),
    utilisation && el("div", "legend", `Utilisation: ${utilisation}`),
  );
}

export function phases(state: State, overSteps: string): Child {
  const { phases } = state.content.work;
  if (!phases.length) return null;
  const longest = Math.max(...phases.flatMap(({ hostUs, deviceUs }) => [hostUs, deviceUs ?? 0]));
  const hasDevice = phases.some(({ deviceUs }) => deviceUs !== null);
  const bars = phases.map((phase) => {
    const times: [string, number | null, string][] = [
      ["Host", phase.hostUs, HOST],
      ["Device", phase.deviceUs, DEVICE],
    ];
    const known = times.flatMap(([who, us, colour]) => (us === null ? [] : [{ who, us, colour }]));
    return barRow(
      phase.label,
      times
        .slice(0, hasDevice ? 2 : 1)
        .map(([, us]) => (us === null ? "unknown" : duration(us * 1000)))
        .join(" / "),
      known.map(({ who, us, colour }) =>
        piece(us / longest, colour, `${who}: ${duration(us * 1000)}`),
      ),
      () => state.showPart(phase),
    );
  });
  return section(
    `Time by phase${overSteps}`,
    "Work on a device has the phase in which it was launched. Click a phase to list its work.",
    el("div", "bars stacked", ...bars),
    hasDevice &&
      el(
        "div",
        "legend",
        legendItem(HOST, "Host", "The host's time in the phase, with any waiting."),
        legendItem(DEVICE, "Device", "The kernels and copies that the phase launched."),
      ),
  );
}

export function whatIf({ content }: State): Child {
  if (!content.work.whatIf) return null;
  const { title, rows, refusal } = content.work.whatIf;
  const longest = Math.max(...rows.map(({ us }) => us));
  const bars = rows.map(({ label, us, value }, at) =>
    barRow(label, value, [piece(us / longest, at ? "#009e73" : "#8c939c", label)]),
  );
  return section(
    title,
    "The trace is replayed with each change. One that gains little alone may pay after another. " +
      "what_if() takes other factors.",
    refusal ? el("div", "muted", refusal) : el("div", "bars", ...bars),
  );
}
